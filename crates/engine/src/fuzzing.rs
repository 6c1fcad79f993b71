//! What the property tests of the parsers share: a seed, damage, and a watch on allocations.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

/// Above every buffer of a fixed size, and below the lengths in `LARGE_NUMBERS`.
const MAX_ALLOCATION_BYTES: usize = 1 << 20;
/// 16 MiB, which is within the limit on a record, and the extremes, in each form that a length takes.
pub(crate) const LARGE_NUMBERS: [&[u8]; 8] = [
    b"\x01\0\0\0",
    b"\0\0\0\x01",
    b"\x7f\xff\xff\xff",
    b"\xff\xff\xff\x7f",
    b"\x8c\x01\0\0\0",
    b"\x88\x7f\xff\xff\xff\xff\xff\xff\xff",
    b"\x80\x80\x80\x08",
    &[0xff; 12],
];

pub(crate) fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

/// Valid bytes that are overwritten in places and perhaps cut short, or any bytes at all.
pub(crate) fn damaged(valid: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let patch = prop_oneof![vec(any::<u8>(), 1..3), select(&LARGE_NUMBERS[..]).prop_map(Vec::from)];
    let cut = proptest::option::weighted(0.2, any::<Index>());
    let patched = (valid, vec((any::<Index>(), patch), 1..3), cut).prop_map(|(mut bytes, patches, cut)| {
        for (place, patch) in patches {
            let at = place.index(bytes.len() + 1);
            bytes[at..].iter_mut().zip(patch).for_each(|(byte, new)| *byte = new);
        }
        bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(bytes.len() + 1)));
        bytes
    });
    prop_oneof![4 => patched, 1 => vec(any::<u8>(), 0..40)]
}

/// Panics if `parse` makes one large allocation.
pub(crate) fn in_little_memory<T>(parse: impl FnOnce() -> T) -> T {
    LARGEST.set(0);
    let result = parse();
    assert!(LARGEST.get() <= MAX_ALLOCATION_BYTES, "it allocated {} bytes at once", LARGEST.get());
    result
}

thread_local!(static LARGEST: Cell<usize> = const { Cell::new(0) });

struct Watching;

#[global_allocator]
static ALLOCATOR: Watching = Watching;

// SAFETY: the system's allocator does all the work, and `LARGEST` neither allocates nor has a destructor.
unsafe impl GlobalAlloc for Watching {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: it came from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
#[should_panic(expected = "bytes at once")]
fn a_large_allocation_is_noticed() {
    in_little_memory(|| std::hint::black_box(Vec::<u8>::with_capacity(MAX_ALLOCATION_BYTES + 1)));
}

//! Large buffers that are read at random.

use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard, PoisonError};

const HUGE_PAGE: usize = 2 << 20;
/// A room of this size is cheap, and is not kept.
pub(crate) const SMALL_ROOM_BYTES: usize = 256 << 10;

/// No more than were once in use together.
fn spares() -> MutexGuard<'static, Vec<Vec<u128>>> {
    static SPARES: Mutex<Vec<Vec<u128>>> = Mutex::new(Vec::new());
    SPARES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A buffer of fixed size and any content, which is kept for the next spill or map, since to get fresh
/// pages takes about as long as to fill them. What is never written costs nothing.
#[derive(Default)]
pub(crate) struct Room(Vec<u128>);

impl Room {
    #[cold]
    pub fn of(bytes: usize) -> Self {
        let len = bytes.div_ceil(size_of::<u128>());
        let spare = (bytes > SMALL_ROOM_BYTES).then(|| spares().pop()).flatten();
        Self(spare.filter(|spare| spare.len() == len).unwrap_or_else(|| {
            let mut words = vec![0; len];
            ask_for_huge_pages(&mut words);
            words
        }))
    }

    pub fn free_spares() {
        spares().clear();
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        if size_of_val(&self.0[..]) > SMALL_ROOM_BYTES {
            spares().push(std::mem::take(&mut self.0));
        }
    }
}

impl Deref for Room {
    type Target = [u128];

    #[inline(always)]
    fn deref(&self) -> &[u128] {
        &self.0
    }
}

impl DerefMut for Room {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u128] {
        &mut self.0
    }
}

/// An empty vector whose room is in huge pages.
pub(crate) fn huge_vec<T>(capacity: usize) -> Vec<T> {
    let mut vec = Vec::with_capacity(capacity);
    ask_for_huge_pages::<MaybeUninit<T>>(vec.spare_capacity_mut());
    vec
}

/// Where the system has them, they cost far fewer page faults and TLB misses.
fn ask_for_huge_pages<T>(_items: &mut [T]) {
    #[cfg(target_os = "linux")]
    {
        let start = _items.as_mut_ptr().cast::<std::ffi::c_void>();
        let skipped = start.addr().next_multiple_of(HUGE_PAGE) - start.addr();
        let len = size_of_val(_items).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
        if len > 0 {
            // SAFETY: the range lies within the slice, and this advice changes no byte.
            let _ = unsafe {
                rustix::mm::madvise(start.byte_add(skipped), len, rustix::mm::Advice::LinuxHugepage)
            };
        }
    }
}

/// Makes room for `extra` more. A small vector doubles, so that a tiny task stays cheap; a larger one
/// moves once, to room for the `most` that it will ever hold.
#[inline]
pub(crate) fn reserve<T: Copy>(vec: &mut Vec<T>, extra: usize, most: usize) {
    #[cold]
    fn grow<T: Copy>(vec: &mut Vec<T>, extra: usize, most: usize) {
        let needed = vec.len() + extra;
        if needed * size_of::<T>() < HUGE_PAGE / 4 {
            return vec.reserve(extra);
        }
        let mut larger = huge_vec(most.max(needed));
        larger.extend_from_slice(vec);
        *vec = larger;
    }
    if vec.capacity() - vec.len() < extra {
        grow(vec, extra, most);
    }
}

/// Starts loading the byte at `offset` from the start of `items`, which may lie past their end.
#[inline(always)]
pub(crate) fn prefetch<T>(items: &[T], offset: usize) {
    let _address = items.as_ptr().cast::<i8>().wrapping_add(offset);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE, and a prefetch never faults, whatever its address.
    unsafe {
        std::arch::x86_64::_mm_prefetch(_address, std::arch::x86_64::_MM_HINT_T0);
    }
}

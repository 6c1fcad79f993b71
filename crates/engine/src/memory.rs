//! Large buffers that are read at random.

use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard, PoisonError};

use mr_os::hints::{HUGE_PAGE, ask_for_huge_pages};

/// A buffer of this size is cheap, and is not kept.
pub(crate) const SMALL_BUFFER_BYTES: usize = 256 << 10;

/// No more than were once in use together.
fn spares() -> MutexGuard<'static, Vec<Vec<u128>>> {
    static SPARES: Mutex<Vec<Vec<u128>>> = Mutex::new(Vec::new());
    SPARES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// For a task that needs the memory that the maps kept for each other.
pub fn free_spare_buffers() {
    spares().clear();
}

/// A buffer of fixed size and any content, which is kept for the next spill or map, since to get fresh
/// pages takes about as long as to fill them. What is never written costs nothing.
#[derive(Default)]
pub(crate) struct PooledBuffer(Vec<u128>);

impl PooledBuffer {
    #[cold]
    pub fn of(bytes: usize) -> Self {
        let len = bytes.div_ceil(size_of::<u128>());
        let spare = (bytes > SMALL_BUFFER_BYTES).then(|| spares().pop()).flatten();
        Self(spare.filter(|spare| spare.len() == len).unwrap_or_else(|| {
            let mut words = vec![0; len];
            ask_for_huge_pages(&mut words);
            words
        }))
    }
}

impl Drop for PooledBuffer {
    fn drop(&mut self) {
        if size_of_val(&self.0[..]) > SMALL_BUFFER_BYTES {
            spares().push(std::mem::take(&mut self.0));
        }
    }
}

impl Deref for PooledBuffer {
    type Target = [u128];

    #[inline(always)]
    fn deref(&self) -> &[u128] {
        &self.0
    }
}

impl DerefMut for PooledBuffer {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u128] {
        &mut self.0
    }
}

/// An empty vector whose room is in huge pages.
pub fn huge_vec<T>(capacity: usize) -> Vec<T> {
    let mut vec = Vec::with_capacity(capacity);
    ask_for_huge_pages::<MaybeUninit<T>>(vec.spare_capacity_mut());
    vec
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

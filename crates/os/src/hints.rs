//! Advice to Linux that only makes things faster, and so is left out elsewhere.

use std::fs::File;
use std::os::fd::BorrowedFd;

pub const HUGE_PAGE: usize = 2 << 20;

/// Where the system has them, they cost far fewer page faults and TLB misses.
pub fn ask_for_huge_pages<T>(_items: &mut [T]) {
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

/// Glibc returns freed memory to the system past a threshold, and raises that to twice the largest block that was freed.
/// Left low, it has each short task and each chunk of a transfer fault its buffers in anew: a sixth of their time.
pub(crate) fn keep_freed_memory() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(4 << 20)));
}

/// Whether it worked. Past the user's quota a pipe keeps its size.
pub fn widen_pipe(_pipe: BorrowedFd, _bytes: usize) -> bool {
    cfg_select! {
        target_os = "linux" => rustix::pipe::fcntl_setpipe_size(_pipe, _bytes).is_ok(),
        _ => false,
    }
}

/// Has the disk start on the file's dirty pages from `offset` on, without waiting for it. Those that it has written
/// already leave the page cache.
pub fn start_writeback(_file: &File, _offset: u64) {
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fadvise(_file, _offset, None, rustix::fs::Advice::DontNeed);
}

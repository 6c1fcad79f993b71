//! The threads on which remote file systems do their I/O.

use std::sync::LazyLock;

use tokio::runtime::Runtime;

/// Started by its first use, so that a job on local files pays nothing.
pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(2).thread_name("storage").enable_all().build().expect("two threads can be started")
});

/// For plain threads and those of `spawn_blocking`.
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(future)
}

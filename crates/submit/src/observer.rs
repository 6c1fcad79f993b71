//! How the library tells its caller what happens. It prints nothing by itself.

use std::time::Duration;

use mr_proto::JobReport;

const TICK: Duration = Duration::from_millis(100);

/// Shows a job to the user while it runs.
pub trait Observer {
    /// The job as it is now. Reports may repeat.
    fn report(&self, report: &JobReport);
    /// Something about the client rather than the job, such as a lost connection.
    fn notice(&self, text: &str);
    /// A doubt about the job.
    fn warn(&self, text: &str) {
        self.notice(&format!("warning: {text}"));
    }
    /// Like `notice`, but not for a user who asked for quiet.
    fn remark(&self, text: &str);
    /// Called several times a second.
    fn tick(&self);
}

/// Gives the observer its ticks until `work` is done. The work never waits for one.
pub(crate) async fn ticking<T>(observer: &dyn Observer, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    loop {
        match tokio::time::timeout(TICK, &mut work).await {
            Ok(result) => return result,
            Err(_) => observer.tick(),
        }
    }
}

//! What a request to stop does to a job, before its submission and after.

use std::future::pending;

use anyhow::{Result, bail};
use mr_os::stop::Stop;
use mr_proto::JobReport;

use crate::observer::{Observer, ticking};

/// Gives `work` up at a request to stop, which is safe while no job exists.
pub(crate) async fn before_submission<T>(stop: &Stop, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        biased;
        cause = stop.requested() => bail!("stopped by {cause} before the job was submitted"),
        done = work => done,
    }
}

/// Waits for `work`, which submits a job and gives its final report. The first request to stop calls `kill` with
/// the reason. The second gives up waiting, with `abandoned` as the hint.
pub(crate) async fn run_to_end(
    work: impl Future<Output = Result<JobReport>>,
    kill: impl AsyncFnOnce(String) -> Result<()>,
    abandoned: impl Fn() -> String,
    observer: &dyn Observer,
    stop: &Stop,
) -> Result<JobReport> {
    let stopping = async {
        let (signal, again) = (stop.requested().await, stop.later());
        let repeated = async {
            // An earlier repeat would be taken for an echo of the first, and a job that ends at once needs no notice.
            tokio::time::sleep(mr_os::signals::REPEAT_WINDOW).await;
            observer.notice(&format!("{signal}: killing the job; repeat it to stop waiting for that"));
            again.requested().await
        };
        let kill = async {
            kill(format!("the client got {signal}")).await?;
            // `work` reports the end.
            pending().await
        };
        tokio::select! {
            failure = kill => failure,
            _ = repeated => bail!("stopped waiting for the job to end\n{}", abandoned()),
        }
    };
    let first_end = async {
        tokio::select! {
            biased;
            end = work => end,
            failure = stopping => failure,
        }
    };
    ticking(observer, first_end).await
}

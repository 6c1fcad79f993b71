//! What differs between running a job here and on a cluster, as in Hadoop's ClientProtocol.

use anyhow::Result;
use mr_core::ids::JobId;
use mr_core::job::JobSpec;
use mr_proto::JobReport;

use crate::job::Job;
use crate::observer::Observer;

pub(crate) trait Runner {
    type Shipped;

    /// Puts the files where tasks can get them. It is safe to abandon.
    async fn ship(&self, job: &Job) -> Result<Self::Shipped>;
    async fn submit(
        &self,
        spec: &JobSpec,
        shipped: Self::Shipped,
        observer: &dyn Observer,
    ) -> Result<JobReport>;
    /// Returns the final report.
    async fn watch(&self, job: JobId, observer: &dyn Observer) -> Result<JobReport>;
    /// Asks for the job's end, which `watch` reports.
    async fn kill(&self, job: JobId, reason: String) -> Result<()>;
    /// Resolves, with the cause, once whatever would kill the job has stopped answering.
    async fn silence(&self) -> String;

    /// What the user should know after leaving a job that has not ended.
    fn abandoned(&self, job: Option<JobId>) -> String;
}

//! Inside a task, `hadoop fs` sees the files that the task's job sees.

use std::env;

use mr_core::layout::ContainerEnv;
use mr_core::properties::{DEFAULT_FS, FRAMEWORK, S3_ENDPOINT, S3_REGION};
use mr_submit::{Rm, RmFlags};

/// A task has its job's properties as variables. Call this before any `-D` is read.
pub fn inherit_settings(flags: &mut RmFlags) {
    if env::var_os("mapreduce_task_id").is_some() {
        let keys = [DEFAULT_FS.key(), FRAMEWORK.key(), S3_ENDPOINT.key(), S3_REGION.key()];
        let inherit = |key: &str| Some((key.to_owned(), env::var(key.replace('.', "_")).ok()?));
        flags.common.defines.extend(keys.into_iter().filter_map(inherit));
    }
}

/// The RM of the task's job, with that job's token. None outside a cluster's task.
pub fn rm() -> Option<Rm> {
    let (address, file) = (env::var(ContainerEnv::RM).ok()?, env::var_os(ContainerEnv::TOKEN_FILE)?);
    mr_rpc::tls::configure_container();
    Some(Rm { address, origin: "the RM of this task", token_file: Some(file.into()) })
}

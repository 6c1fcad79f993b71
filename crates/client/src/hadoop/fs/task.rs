//! Inside a task, `hadoop fs` sees the files that the task's job sees.

use std::env;

use anyhow::Result;
use mr_command::RmFlags;
use mr_core::container_env::ContainerEnv;
use mr_core::properties::kinds::Text;
use mr_core::properties::{
    DEFAULT_FS, FRAMEWORK, JOB_USER, Properties, Property, S3_ENCRYPTION, S3_ENCRYPTION_KEY, S3_ENDPOINT,
    S3_REGION, bucket_key,
};
use mr_submit::Rm;

static S3_SETTINGS: [&Property<Text>; 4] = [&S3_ENDPOINT, &S3_REGION, &S3_ENCRYPTION, &S3_ENCRYPTION_KEY];

const HDFS_SETTINGS: [&str; 7] = [
    "dfs.blocksize",
    "dfs.replication",
    "dfs.client.use.datanode.hostname",
    "dfs.data.transfer.protection",
    "dfs.namenode.kerberos.principal",
    "hadoop.rpc.protection",
    "hadoop.security.authentication",
];

/// Call this before any `-D` is read.
pub fn inherit_settings(flags: &mut RmFlags) {
    let keys = [DEFAULT_FS.key(), FRAMEWORK.key(), JOB_USER.key()]
        .into_iter()
        .chain(HDFS_SETTINGS)
        .chain(S3_SETTINGS.map(Property::key));
    flags.common.defines.extend(keys.filter_map(|key| Some((key.to_owned(), of_job(key)?))));
}

/// Adds the job's settings for one bucket or name service.
pub fn with_host_settings(host: &str, settings: &Properties) -> Result<Properties> {
    let of_buckets =
        S3_SETTINGS.iter().flat_map(|row| row.definition.old_keys.iter().copied().chain([row.key()]));
    let name_nodes = format!("dfs.ha.namenodes.{host}");
    let ids = of_job(&name_nodes).unwrap_or_default();
    let addresses = ids.split(',').map(|id| format!("dfs.namenode.rpc-address.{host}.{}", id.trim()));
    let mut all = settings.clone();
    for key in of_buckets.map(|key| bucket_key(key, host)).chain(addresses).chain([name_nodes]) {
        if let Some(value) = of_job(&key).filter(|_| settings.text(&key).is_none()) {
            all.set(&key, value)?;
        }
    }
    Ok(all)
}

/// A task has its job's properties as variables.
fn of_job(key: &str) -> Option<String> {
    env::var_os("mapreduce_task_id")?;
    env::var(key.replace(|c: char| !c.is_ascii_alphanumeric(), "_")).ok()
}

/// The RM of the task's job, with that job's token. None outside a cluster's task.
pub fn rm() -> Option<Rm> {
    let (address, file) = (env::var(ContainerEnv::RM).ok()?, env::var_os(ContainerEnv::TOKEN_FILE)?);
    mr_rpc::tls::configure_container();
    Some(Rm { address, origin: "the RM of this task", token_file: Some(file.into()) })
}

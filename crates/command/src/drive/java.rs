//! From what a Java driver sends to a job.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, bail};
use mr_core::ids::TaskKind;
use mr_core::job::{Java, Program};
use mr_core::properties::*;
use mr_java::{Runtime, TaskOptions};
use mr_submit::Job;
use serde::Deserialize;

use crate::failure::Failure;
use crate::flags::JobFlags;
use crate::target::RmFlags;

/// The share of a reduce's memory in which its slot keeps fetched output. The rest is the JVM's.
const SHUFFLE_SHARE: &str = "0.03";

#[derive(Deserialize)]
pub(super) struct JavaJob {
    id: String,
    inputs: Vec<String>,
    output: Option<String>,
    /// As `--file` and `--archive` take them.
    files: Vec<PathBuf>,
    archives: Vec<PathBuf>,
    /// These two are for the tasks' JVMs.
    class_path: Vec<PathBuf>,
    options: Vec<String>,
    has_committer: bool,
    joins_output: bool,
}

/// The settings that mr reads, and a warning for each that it leaves out. They were written for Hadoop, so a value that does
/// not suit mr is an error only if it says where data lies.
pub(super) fn target(settings: &BTreeMap<String, String>) -> (RmFlags, Vec<String>) {
    let (mut flags, mut warnings) = (RmFlags::default(), Vec::new());
    for (key, value) in settings.iter().filter(|(key, _)| applies_to_java(key) || is_for_hdfs(key)) {
        match Properties::default().set(key, value) {
            Err(error) if !shapes_result(key) && key != REDUCES.key() => {
                warnings.push(format!("a setting is ignored: {error}"))
            }
            // Hadoop has expanded it, so a `${` that is left is text.
            _ if key == JOB_NAME.key() => {}
            _ => flags.common.defines.push((key.clone(), value.clone())),
        }
    }
    (flags, warnings)
}

/// The job's own formats read and write its records, so a property with which mr would do that cannot be obeyed.
fn check_obeyed(settings: &BTreeMap<String, String>) -> Result<()> {
    let is_about_records = |key: &str| key.starts_with("mr.input.") || key.starts_with("mr.output.");
    // A site file may set this for streaming jobs. Hadoop's own check then refuses an output that exists.
    let mut keys = settings.keys().filter(|key| *key != OVERWRITE.key());
    match keys.find(|key| is_about_records(key) && shapes_result(key) && !applies_to_java(key)) {
        Some(key) => bail!(
            "{key} is set, and a Java job cannot obey it\nhint: leave it out, and do that in the job's own format or mapper"
        ),
        None => Ok(()),
    }
}

impl JavaJob {
    pub async fn describe(self, settings: &BTreeMap<String, String>) -> Result<Job> {
        check_obeyed(settings)?;
        let mut flags = JobFlags::default();
        let warnings;
        (flags.target, warnings) = target(settings);
        let (runtime, is_local) = (Runtime::of_driver()?, flags.target.cluster()?.is_none());
        let [map, reduce] =
            [TaskOptions::new(settings, TaskKind::Map)?, TaskOptions::new(settings, TaskKind::Reduce)?];
        let command = |own: &TaskOptions| {
            runtime.task_command(is_local, &[&self.options[..], &own.words].concat(), &self.class_path)
        };
        let Self { has_committer, joins_output, .. } = self;
        let java = Java {
            map_command: command(&map)?,
            reduce_command: command(&reduce)?,
            has_committer,
            joins_output,
            store: None,
        };
        let mut own = vec![
            (MAP_MEMORY_MB.key(), map.memory_mb.to_string()),
            (REDUCE_MEMORY_MB.key(), reduce.memory_mb.to_string()),
            (SHUFFLE_BUFFER.key(), SHUFFLE_SHARE.into()),
            (HADOOP_COMPATIBLE.key(), "true".into()),
        ];
        own.extend(
            settings
                .get(JOB_NAME.key())
                .filter(|name| !name.is_empty())
                .map(|name| (JOB_NAME.key(), name.clone())),
        );
        if has_committer {
            // Its `commitTask` may reach beyond the output, and then two attempts must not both get there.
            own.extend([MAP_SPECULATIVE.key(), REDUCE_SPECULATIVE.key()].map(|key| (key, "false".into())));
        }
        flags.input = self.inputs.into_iter().map(OsString::from).collect();
        (flags.output, flags.file, flags.archive) = (self.output.map(Into::into), self.files, self.archives);
        if !is_local {
            let mut shipped =
                tokio::task::spawn_blocking(move || runtime.for_nodes()).await??.into_os_string();
            shipped.extend(["#", Runtime::SHIPPED].map(OsString::from));
            flags.archive.push(shipped.into());
        }
        let job = flags.job(Program::Java(java), |spec| {
            Ok(own.iter().try_for_each(|(key, value)| spec.properties.set(key, value))?)
        });
        let job = job.await.map_err(Failure::into_error)?;
        Ok(Job { id: Some(self.id.parse()?), warnings: [job.warnings, warnings].concat(), ..job })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_property_that_would_shape_records_is_refused() {
        let check = |key: &str| check_obeyed(&[(key.into(), "1".into())].into());
        for key in ["mr.input.skip.lines", "mr.output.partition-by"] {
            assert!(check(key).unwrap_err().to_string().starts_with(key));
        }
        for key in ["mr.output.overwrite", "mr.job.chain", "mr.streaming.shell", "mr.input.of.my.own"] {
            check(key).unwrap();
        }
    }

    #[test]
    fn only_what_mr_reads_is_taken_and_a_bad_tuning_value_is_left_out() {
        let settings = [
            ("mapreduce.job.reduces", "3"),
            ("mapreduce.job.inputformat.class", "a.B"),
            ("mapreduce.map.maxattempts", "0"),
            ("mr.output.overwrite", "true"),
            ("dfs.replication", "1"),
        ];
        let (flags, warnings) = target(&settings.map(|(key, value)| (key.into(), value.into())).into());
        assert_eq!(
            Vec::from_iter(flags.common.defines.iter().map(|(key, _)| key)),
            ["dfs.replication", "mapreduce.job.reduces"]
        );
        assert!(matches!(&warnings[..], [one] if one.contains("maxattempts")), "{warnings:?}");
    }
}

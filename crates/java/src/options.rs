//! The options of a JVM.

use std::collections::BTreeMap;
use std::ffi::OsStr;

use anyhow::{Context, Result};
use mr_core::ids::TaskKind;
use mr_core::properties::kinds::{Bytes, Kind};

/// For a driver and a task. A node's Java may be of another version, and must say nothing of an archive that it cannot use.
pub(crate) const COMMON: [&str; 9] = [
    "-XX:+IgnoreUnrecognizedVMOptions",
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-UsePerfData",
    "-Xlog:disable",
    "-Dfile.encoding=UTF-8",
    "-Dslf4j.provider=mr.log.LogProvider",
    "-Dslf4j.internal.verbosity=WARN",
    "-Dlog4j2.statusLoggerLevel=OFF",
    "-Dorg.apache.logging.log4j.simplelog.level=INFO",
];
/// Compiling is most of a short task's CPU, so the slow compiler waits until code is ten to twenty times as hot as usual.
pub(crate) const FOR_TASKS: [&str; 6] = [
    "-XX:Tier4InvocationThreshold=100000",
    "-XX:Tier4MinInvocationThreshold=12000",
    "-XX:Tier4CompileThreshold=300000",
    "-XX:Tier4BackEdgeThreshold=400000",
    "-XX:+UseTransparentHugePages",
    "-Dmr.hadoop.log=WARN",
];
const DEFAULT_MEMORY_MB: u64 = 1024;
/// What a container needs beside the heap: the JVM's own memory, and the slot's.
const OVERHEAD_MB: u64 = 200;
const MIN_HEAP_MB: u64 = 32;

pub(crate) fn class_path<P: AsRef<OsStr>>(entries: impl IntoIterator<Item = P>) -> Result<String> {
    let joined = std::env::join_paths(entries).ok().and_then(|joined| joined.into_string().ok());
    joined.context(
        "the path of a jar has a colon, or is not UTF-8\nhint: move it to a folder with a plain name",
    )
}

/// Cuts options as a shell would. The serial collector takes the least CPU, and is added unless they choose one.
pub(crate) fn parse(name: &str, typed: &str) -> Result<Vec<String>> {
    let mut words = shlex::split(typed).with_context(|| format!("{name} has a quote that is not closed"))?;
    if !words.iter().any(|word| word.starts_with("-XX:+Use") && word.ends_with("GC")) {
        words.insert(0, "-XX:+UseSerialGC".into());
    }
    Ok(words)
}

/// A task's heap and its container each follow from the other, as in Hadoop 3.
#[derive(Debug)]
pub struct TaskOptions {
    pub memory_mb: u64,
    pub words: Vec<String>,
}

impl TaskOptions {
    /// `settings` are those that the job has set.
    pub fn new(settings: &BTreeMap<String, String>, kind: TaskKind) -> Result<Self> {
        let own = format!("mapreduce.{kind}.java.opts");
        let typed = [&*own, "mapred.child.java.opts"].into_iter().find_map(|key| settings.get_key_value(key));
        let mut words = typed.map_or_else(|| parse("", ""), |(key, typed)| parse(key, typed))?;
        let heap_mb = words
            .iter()
            .rev()
            .find_map(|word| Bytes::<1>::parse(word.strip_prefix("-Xmx")?))
            .map(|bytes| bytes >> 20);
        let memory_mb =
            settings.get(&format!("mapreduce.{kind}.memory.mb")).and_then(|typed| typed.trim().parse().ok());
        let around = |heap_mb: u64| (heap_mb * 5 / 4).max(heap_mb + OVERHEAD_MB);
        let memory_mb = memory_mb
            .or(heap_mb.map(around).map(|mb| mb.max(DEFAULT_MEMORY_MB)))
            .unwrap_or(DEFAULT_MEMORY_MB);
        if heap_mb.is_none() {
            let within = (memory_mb.saturating_mul(4) / 5).min(memory_mb.saturating_sub(OVERHEAD_MB));
            words.insert(0, format!("-Xmx{}m", within.max(MIN_HEAP_MB)));
        }
        Ok(Self { memory_mb, words })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options(settings: &[(&str, &str)]) -> (u64, String) {
        let settings = settings.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        let TaskOptions { memory_mb, words } = TaskOptions::new(&settings, TaskKind::Map).unwrap();
        (memory_mb, words.join("|"))
    }

    #[test]
    fn the_heap_fits_the_container_and_the_container_the_heap() {
        assert_eq!(options(&[]), (1024, "-Xmx819m|-XX:+UseSerialGC".into()));
        assert_eq!(
            options(&[("mapreduce.map.memory.mb", " 400")]),
            (400, "-Xmx200m|-XX:+UseSerialGC".into())
        );
        assert_eq!(
            options(&[("mapred.child.java.opts", "-Xmx1g -Xmx4g"), ("mapreduce.map.memory.mb", "-1")]).0,
            5120
        );
    }

    #[test]
    fn the_options_of_one_kind_replace_those_of_both_and_may_choose_a_collector() {
        let own = ("mapreduce.map.java.opts", "-XX:+UseG1GC -Da='b c'");
        assert_eq!(
            options(&[own, ("mapred.child.java.opts", "-Xmx4g")]),
            (1024, "-Xmx819m|-XX:+UseG1GC|-Da=b c".into())
        );
    }
}

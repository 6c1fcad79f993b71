//! Counters, under Hadoop's display names.

use std::collections::BTreeMap;

use crate::location::Location;

/// The most counters of its own that a job may have.
pub const MAX_COUNTERS: usize = 1000;
/// The longest name of a counter or group, in bytes.
pub const MAX_NAME_BYTES: usize = 256;

/// A group and a name.
pub type Counter<'a> = (&'a str, &'a str);

pub const FRAMEWORK: &str = "Map-Reduce Framework";
pub const MAP_INPUT_RECORDS: Counter = (FRAMEWORK, "Map input records");
pub const MAP_OUTPUT_RECORDS: Counter = (FRAMEWORK, "Map output records");
pub const MAP_OUTPUT_BYTES: Counter = (FRAMEWORK, "Map output bytes");
pub const MAP_OUTPUT_MATERIALIZED_BYTES: Counter = (FRAMEWORK, "Map output materialized bytes");
pub const COMBINE_INPUT_RECORDS: Counter = (FRAMEWORK, "Combine input records");
pub const COMBINE_OUTPUT_RECORDS: Counter = (FRAMEWORK, "Combine output records");
pub const SPILLED_RECORDS: Counter = (FRAMEWORK, "Spilled Records");
pub const SHUFFLED_MAPS: Counter = (FRAMEWORK, "Shuffled Maps ");
pub const REDUCE_SHUFFLE_BYTES: Counter = (FRAMEWORK, "Reduce shuffle bytes");
/// Ours: the part of the shuffle that came from other nodes.
pub const REDUCE_SHUFFLE_REMOTE_BYTES: Counter = (FRAMEWORK, "Reduce shuffle bytes over network");
pub const REDUCE_INPUT_GROUPS: Counter = (FRAMEWORK, "Reduce input groups");
pub const REDUCE_INPUT_RECORDS: Counter = (FRAMEWORK, "Reduce input records");
pub const REDUCE_OUTPUT_RECORDS: Counter = (FRAMEWORK, "Reduce output records");

pub const CPU_MS: Counter = (FRAMEWORK, "CPU time spent (ms)");
/// The sum of the attempts' peaks.
pub const MEMORY_BYTES: Counter = (FRAMEWORK, "Physical memory (bytes) snapshot");
/// Of the largest map, and of the largest reduce.
pub const PEAK_MEMORY_BYTES: [Counter; 2] =
    [(FRAMEWORK, "Peak Map Physical memory (bytes)"), (FRAMEWORK, "Peak Reduce Physical memory (bytes)")];

/// Ours: those that `--max-errors` has set aside.
pub const BAD_RECORDS: Counter = (FRAMEWORK, "Bad records");

pub const FILE_SYSTEMS: &str = "File System Counters";
/// Of the job's input, and of its output.
const FILE_BYTES: [Counter; 2] =
    [(FILE_SYSTEMS, "FILE: Number of bytes read"), (FILE_SYSTEMS, "FILE: Number of bytes written")];
const S3_BYTES: [Counter; 2] =
    [(FILE_SYSTEMS, "S3A: Number of bytes read"), (FILE_SYSTEMS, "S3A: Number of bytes written")];

const HDFS_BYTES: [Counter; 2] =
    [(FILE_SYSTEMS, "HDFS: Number of bytes read"), (FILE_SYSTEMS, "HDFS: Number of bytes written")];

pub fn file_system_counters(location: &Location) -> [Counter<'static>; 2] {
    match location {
        Location::Url { scheme: "hdfs", .. } => HDFS_BYTES,
        Location::Url { .. } => S3_BYTES,
        _ => FILE_BYTES,
    }
}

pub const BYTES_READ: Counter = ("File Input Format Counters ", "Bytes Read");
pub const BYTES_WRITTEN: Counter = ("File Output Format Counters ", "Bytes Written");

/// The trailing spaces here and above are Hadoop's, and its clients match them.
pub const JOB: &str = "Job Counters ";
pub const LAUNCHED_MAPS: Counter = (JOB, "Launched map tasks");
pub const LAUNCHED_REDUCES: Counter = (JOB, "Launched reduce tasks");
pub const DATA_LOCAL_MAPS: Counter = (JOB, "Data-local map tasks");
pub const RACK_LOCAL_MAPS: Counter = (JOB, "Rack-local map tasks");
pub const OTHER_LOCAL_MAPS: Counter = (JOB, "Other local map tasks");
pub const FAILED_MAPS: Counter = (JOB, "Failed map tasks");
pub const FAILED_REDUCES: Counter = (JOB, "Failed reduce tasks");
pub const KILLED_MAPS: Counter = (JOB, "Killed map tasks");
pub const KILLED_REDUCES: Counter = (JOB, "Killed reduce tasks");
pub const LAUNCHED_UBER_TASKS: Counter = (JOB, "TOTAL_LAUNCHED_UBERTASKS");
pub const UBER_MAPS: Counter = (JOB, "NUM_UBER_SUBMAPS");
pub const UBER_REDUCES: Counter = (JOB, "NUM_UBER_SUBREDUCES");
pub const FAILED_UBER_TASKS: Counter = (JOB, "NUM_FAILED_UBERTASKS");

/// These do not count towards `MAX_COUNTERS`.
pub const BUILT_IN: [Counter; 39] = [
    CPU_MS,
    MEMORY_BYTES,
    PEAK_MEMORY_BYTES[0],
    PEAK_MEMORY_BYTES[1],
    BAD_RECORDS,
    FILE_BYTES[0],
    FILE_BYTES[1],
    S3_BYTES[0],
    S3_BYTES[1],
    HDFS_BYTES[0],
    HDFS_BYTES[1],
    DATA_LOCAL_MAPS,
    RACK_LOCAL_MAPS,
    OTHER_LOCAL_MAPS,
    MAP_INPUT_RECORDS,
    MAP_OUTPUT_RECORDS,
    MAP_OUTPUT_BYTES,
    MAP_OUTPUT_MATERIALIZED_BYTES,
    COMBINE_INPUT_RECORDS,
    COMBINE_OUTPUT_RECORDS,
    SPILLED_RECORDS,
    SHUFFLED_MAPS,
    REDUCE_SHUFFLE_BYTES,
    REDUCE_SHUFFLE_REMOTE_BYTES,
    REDUCE_INPUT_GROUPS,
    REDUCE_INPUT_RECORDS,
    REDUCE_OUTPUT_RECORDS,
    BYTES_READ,
    BYTES_WRITTEN,
    LAUNCHED_MAPS,
    LAUNCHED_REDUCES,
    FAILED_MAPS,
    FAILED_REDUCES,
    KILLED_MAPS,
    KILLED_REDUCES,
    LAUNCHED_UBER_TASKS,
    UBER_MAPS,
    UBER_REDUCES,
    FAILED_UBER_TASKS,
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counters(BTreeMap<String, BTreeMap<String, i64>>);

impl Counters {
    /// Wraps on overflow, as Java's `long` does, so that sums do not depend on their order.
    pub fn add(&mut self, (group, name): Counter<'_>, amount: i64) {
        match self.0.get_mut(group).and_then(|names| names.get_mut(name)) {
            Some(value) => *value = value.wrapping_add(amount),
            None => drop(self.0.entry(group.into()).or_default().insert(name.into(), amount)),
        }
    }

    pub fn get(&self, (group, name): Counter<'_>) -> Option<i64> {
        self.0.get(group)?.get(name).copied()
    }

    pub fn merge(&mut self, other: &Self) {
        other.iter().for_each(|(counter, amount)| self.add(counter, amount));
    }

    /// In order of group, then name.
    pub fn iter(&self) -> impl Iterator<Item = (Counter<'_>, i64)> {
        self.0.iter().flat_map(|(group, names)| {
            names.iter().map(move |(name, value)| ((group.as_str(), name.as_str()), *value))
        })
    }

    pub fn len(&self) -> usize {
        self.0.values().map(BTreeMap::len).sum()
    }

    pub fn users_len(&self) -> usize {
        self.len() - BUILT_IN.iter().filter(|counter| self.get(**counter).is_some()).count()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

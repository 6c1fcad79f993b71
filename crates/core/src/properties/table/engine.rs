//! Properties of a job that planning and tasks read.

use crate::properties::kinds::*;

properties! {
    /// The size of a map's share of a file. `--split-size` sets it. If this and the next two are unset, `wordcount`, `grep`, `sort` and `terasort` pick a size that uses all cores, and a file on HDFS is cut at its blocks.
    SPLIT_SIZE: Bytes<1> = "fs.local.block.size", "32M";
    /// The least that a split may be, whatever the other settings.
    MIN_SPLIT_SIZE: Bytes<0> = "mapreduce.input.fileinputformat.split.minsize", "0",
        old ["mapred.min.split.size"];
    /// Makes splits small enough for about this many maps. For `teragen`, the number of maps.
    MAPS: Whole<1, 1_000_000> = "mapreduce.job.maps", "1", old ["mapred.map.tasks"];
    /// The number of maps that those four jobs plan to run at once. Unset, the client counts this machine's cores or the cluster's vcores.
    MAP_SLOTS: Optional<Whole<1, 1_000_000>> = "mr.map.slots", "";
    /// The threads in each reduce of those four jobs, memory allowing. Unset, it is the machine's cores divided by the job's reduces.
    REDUCE_THREADS: Optional<Whole<1, 16>> = "mr.reduce.threads", "";
    /// Let one map read several files, in a job that has reducers and over 100 files of under 1 MiB on average. It is then told no file's name. `wordcount`, `grep` and `sort` turn it on.
    PACK_FILES: Flag = "mr.input.pack", "false";
    /// Read the folders inside an input folder too.
    INPUT_RECURSIVE: Flag = "mapreduce.input.fileinputformat.input.dir.recursive", "false",
        old ["mapred.input.dir.recursive"];
    /// A map's sort buffer, in MB: at most a third of its memory. Unset, it is a quarter.
    SORT_MB: Optional<Whole<1, 2047>> = "mapreduce.task.io.sort.mb", "", old ["io.sort.mb"];
    /// The share of the sort buffer that fills before it is spilled to disk.
    SPILL_SHARE: Fraction = "mapreduce.map.sort.spill.percent", "1.0", old ["io.sort.spill.percent"];
    /// The most sorted runs that are merged at once, memory allowing.
    MERGE_FACTOR: Whole<2, 10_000> = "mapreduce.task.io.sort.factor", "1000", old ["io.sort.factor"];
}

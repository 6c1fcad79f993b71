//! Properties of a job that the client and the AM read.

use crate::properties::kinds::*;

/// Container sizes stop far above any machine, and far below an overflow in their sums.
pub(super) type Megabytes = Whole<1, 100_000_000>;
pub(super) type Vcores = Whole<1, 100_000>;

properties! {
    /// Where the job runs: `local`, in the client, or `yarn`, on a cluster.
    FRAMEWORK: Framework = "mapreduce.framework.name", "local";
    /// The RM's `HOST:PORT`. The port defaults to 8032.
    RM_ADDRESS: Text = "yarn.resourcemanager.address", "127.0.0.1:8032";
    /// The name that `list` shows. Unset, it is the program's.
    JOB_NAME: Optional<Text> = "mapreduce.job.name", "", old ["mapred.job.name"];
    /// The queue that the job waits in.
    QUEUE: Word = "mapreduce.job.queuename", "default", old ["mapred.job.queue.name"];
    /// Within its queue, a job with a higher one gets room first.
    PRIORITY: Priority = "mapreduce.job.priority", "0", old ["mapred.job.priority"];
    /// Number of reduce tasks. With 0, the output of the maps is the output of the job.
    REDUCES: Whole<0, 100_000> = "mapreduce.job.reduces", "1", old ["mapred.reduce.tasks"];
    /// In place of that number, have a reduce for each so many bytes of input, and at most 1,000. `-r auto` sets it.
    AUTO_REDUCES: Flag = "mr.reduces.auto", "false";
    /// How many bytes those are.
    BYTES_PER_REDUCE: Bytes<1> = "mr.reduces.auto.bytes", "256M";
    /// Keys of properties to treat as secret, parted by commas, besides those whose names say so.
    REDACTED: Text = "mapreduce.job.redacted-properties", "";
    /// Set by the SDK and by Python: the name of each input, for a job with a mapper for each.
    INPUT_NAMES: Text = "mr.job.input.names", "";
    /// Set by the SDK for a job with chained mappers, which is never uber.
    IS_CHAIN: Flag = "mr.job.chain", "false";
    /// Labels by which `yarn application -appTags` and the REST API find the job, parted by commas.
    JOB_TAGS: Text = "mapreduce.job.tags", "";
    /// Memory of a map's container, in MB.
    MAP_MEMORY_MB: Megabytes = "mapreduce.map.memory.mb", "1024", old ["mapred.job.map.memory.mb"],
        unset by ["-1"];
    /// Memory of a reduce's container, in MB.
    REDUCE_MEMORY_MB: Megabytes = "mapreduce.reduce.memory.mb", "1024", old ["mapred.job.reduce.memory.mb"],
        unset by ["-1"];
    /// Memory of the AM's container, in MB.
    AM_MEMORY_MB: Megabytes = "yarn.app.mapreduce.am.resource.mb", "1536";
    /// Vcores of a map's container.
    MAP_VCORES: Vcores = "mapreduce.map.cpu.vcores", "1";
    /// Vcores of a reduce's container.
    REDUCE_VCORES: Vcores = "mapreduce.reduce.cpu.vcores", "1";
    /// Vcores of the AM's container.
    AM_VCORES: Vcores = "yarn.app.mapreduce.am.resource.cpu-vcores", "1";
    /// Ports on which the AM may listen for its tasks. 0 is any free port.
    AM_PORTS: Ports = "yarn.app.mapreduce.am.job.client.port-range", "0";
    /// Maps that a local job runs at once. Unset, one for each core, as far as memory and open files allow.
    LOCAL_MAPS: Optional<Whole<1, 4096>> = "mapreduce.local.map.tasks.maximum", "";
    /// Reduces that a local job runs at once. Unset, one for each core, as far as memory and open files allow.
    LOCAL_REDUCES: Optional<Whole<1, 4096>> = "mapreduce.local.reduce.tasks.maximum", "";
    /// Run a small job inside its AM, with no other container.
    UBER: Flag = "mapreduce.job.ubertask.enable", "false";
    /// The most maps of an uber job.
    UBER_MAX_MAPS: Whole<0> = "mapreduce.job.ubertask.maxmaps", "9";
    /// The most reduces of an uber job.
    UBER_MAX_REDUCES: Whole<0> = "mapreduce.job.ubertask.maxreduces", "1";
    /// The most input of an uber job. Unset, it is `dfs.blocksize`.
    UBER_MAX_BYTES: Optional<Bytes<0>> = "mapreduce.job.ubertask.maxbytes", "";
    /// The block size of new files on HDFS, where the NameNode's holds if it is unset. It is also the default of `mapreduce.job.ubertask.maxbytes`.
    DFS_BLOCK_SIZE: Bytes<1> = "dfs.blocksize", "128M", old ["dfs.block.size"];
    /// The share of maps that must complete before reduces are asked for.
    SLOW_START: Fraction = "mapreduce.job.reduce.slowstart.completedmaps", "0.05",
        old ["mapred.reduce.slowstart.completed.maps"];
    /// The share of the job's room that reduces may take while maps still wait.
    RAMP_UP_LIMIT: Fraction = "yarn.app.mapreduce.am.job.reduce.rampup.limit", "0.5";
    /// The share of the job's room that one round of preemption may free. Room for one map always is.
    PREEMPTION_LIMIT: Fraction = "yarn.app.mapreduce.am.job.reduce.preemption.limit", "0.5";
    /// Reduces are preempted for a map with no room only once it was asked for this many seconds ago.
    PREEMPT_DELAY: Whole<0> = "mapreduce.job.reducer.preempt.delay.sec", "0";
    /// Seconds after which they are preempted whatever the headroom. Negative is never.
    UNCONDITIONAL_PREEMPT_DELAY: Signed = "mapreduce.job.reducer.unconditional-preempt.delay.sec", "300";
    /// The most maps that run at once. 0 or less is no limit.
    RUNNING_MAP_LIMIT: Signed = "mapreduce.job.running.map.limit", "0";
    /// The most reduces that run at once. 0 or less is no limit.
    RUNNING_REDUCE_LIMIT: Signed = "mapreduce.job.running.reduce.limit", "0";
    /// How many attempts one container runs, one after another. 1 gives each its own, and 0 or less is no limit.
    TASKS_PER_CONTAINER: Signed = "mapreduce.job.jvm.numtasks", "-1", old ["mapred.job.reuse.jvm.num.tasks"];
    /// The share of a reduce's memory that may hold fetched map output. The rest goes to disk.
    SHUFFLE_BUFFER: Fraction = "mapreduce.reduce.shuffle.input.buffer.percent", "0.25",
        old ["mapred.job.shuffle.input.buffer.percent"];
    /// Milliseconds that a fetch may bring nothing before it counts as failed.
    SHUFFLE_READ_TIMEOUT: Whole<1> = "mapreduce.reduce.shuffle.read.timeout", "180000";
    /// Nodes that a reduce fetches from at once.
    SHUFFLE_PARALLEL_COPIES: Whole<1, 100> = "mapreduce.reduce.shuffle.parallelcopies", "5",
        old ["mapred.reduce.parallel.copies"];
}

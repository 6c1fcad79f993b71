//! Properties of jobs whose mapper and reducer are commands.

use crate::properties::classes::*;
use crate::properties::kinds::*;

properties! {
    /// Run commands with bash. If false, they are cut into words as Hadoop does. `hadoop jar` defaults to false.
    USE_SHELL: Flag = "mr.streaming.shell", "true";
    /// Write a separator after a key that came with none, as Hadoop does. `hadoop jar` defaults to true.
    SEPARATE_BARE_KEY: Flag = "mr.streaming.separator.after.bare.key", "false";
    /// Give Hadoop's bytes where `submit` differs, as [the guide](hadoop.md#what-only-hadoop-jar-does) lists. `hadoop jar` defaults to true.
    HADOOP_COMPATIBLE: Flag = "mr.hadoop.compatible", "false";
    /// Let a command exit with much of its input unread. One that ends in `head` always may.
    MAY_STOP_EARLY: Flag = "mr.streaming.may.stop.early", "false";
    /// Milliseconds that a process which has left a command's process group may hold its output open in silence. Then the task fails.
    LINGER: Whole<1> = "mr.streaming.linger.ms", "30000";
    /// Variables for the commands of a map. `mapreduce.map.env.NAME` sets one. `--env` wins over both.
    MAP_ENV: Variables = "mapreduce.map.env", "", old ["mapred.map.child.env"];
    /// The same for a reduce.
    REDUCE_ENV: Variables = "mapreduce.reduce.env", "", old ["mapred.reduce.child.env"];
    /// Stands for either of those two that is unset.
    CHILD_ENV: Variables = "mapred.child.env", "";
    /// Whether a command's status other than 0 fails its task.
    EXIT_IS_FAILURE: Flag = "stream.non.zero.exit.is.failure", "true";
    /// What begins a line of stderr that reports a counter or a status.
    REPORTER_PREFIX: Text = "stream.stderr.reporter.prefix", "reporter:";
    /// Properties are cut to this many characters in a command's environment. Negative is no limit.
    VARIABLE_LIMIT: Signed = "stream.jobconf.truncate.limit", "-1";
    /// What the mapper reads.
    MAP_INPUT: Protocol = "stream.map.input", "text";
    /// What the mapper writes, and the combiner reads and writes.
    MAP_OUTPUT: Protocol = "stream.map.output", "text";
    /// What the reducer reads.
    REDUCE_INPUT: Protocol = "stream.reduce.input", "text";
    /// What the reducer writes.
    REDUCE_OUTPUT: Protocol = "stream.reduce.output", "text";
    /// Give the mapper values without their keys. Unset, only `TextInputFormat` does.
    IGNORE_INPUT_KEY: Optional<Flag> = "stream.map.input.ignoreKey", "";
    /// Between a key and its value, as the mapper reads them.
    MAP_INPUT_SEPARATOR: Text = "stream.map.input.field.separator", "\t";
    /// Between the fields of a line that the mapper writes.
    MAP_OUTPUT_SEPARATOR: Separator = "stream.map.output.field.separator", "\t";
    /// How many of those fields are the key.
    MAP_KEY_FIELDS: Whole<1> = "stream.num.map.output.key.fields", "1";
    /// Between a key and its value, as the reducer reads them.
    REDUCE_INPUT_SEPARATOR: Text = "stream.reduce.input.field.separator", "\t";
    /// Between the fields of a line that the reducer writes.
    REDUCE_OUTPUT_SEPARATOR: Separator = "stream.reduce.output.field.separator", "\t";
    /// How many of those fields are the key.
    REDUCE_KEY_FIELDS: Whole<1> = "stream.num.reduce.output.key.fields", "1";
    /// What chooses a key's reducer. Unset, either of the next two makes it `KeyFieldBasedPartitioner`.
    PARTITIONER: Partitioner = "mapred.partitioner.class", "HashPartitioner",
        old ["mapreduce.job.partitioner.class", "mapreduce.partitioner.class"];
    /// For `KeyFieldBasedPartitioner`: the parts of the key that it hashes, such as `-k1,2`.
    PARTITIONER_OPTIONS: Text = "mapreduce.partition.keypartitioner.options", "",
        old ["mapred.text.key.partitioner.options"];
    /// Stands for the options `-k1,N`, and overrides them.
    PARTITION_FIELDS: Optional<Whole<0>> = "num.key.fields.for.partition", "";
    /// What orders the keys. Unset, the options below make it `KeyFieldBasedComparator`.
    COMPARATOR: Comparator = "mapreduce.job.output.key.comparator.class", "Text$Comparator",
        old ["mapred.output.key.comparator.class"];
    /// For `KeyFieldBasedComparator`: the order, such as `-n` or `-t, -k1,1 -k2,2gr`.
    COMPARATOR_OPTIONS: Text = "mapreduce.partition.keycomparator.options", "",
        old ["mapred.text.key.comparator.options"];
    /// Between the fields of a key, for those two classes.
    KEY_FIELD_SEPARATOR: Separator = "mapreduce.map.output.key.field.separator", "\t",
        old ["map.output.key.field.separator"];
    /// For `FieldSelectionMapReduce`: what parts the fields.
    SELECTION_SEPARATOR: Separator = "mapreduce.fieldsel.data.field.separator", "\t",
        old ["mapred.data.field.separator"];
    /// The fields that it keeps as a mapper, as `KEYS:VALUES`, such as `2,0:1,3-`.
    MAP_SELECTION: Text = "mapreduce.fieldsel.map.output.key.value.fields.spec", "0-:",
        old ["map.output.key.value.fields.spec"];
    /// The fields that it keeps as a reducer.
    REDUCE_SELECTION: Text = "mapreduce.fieldsel.reduce.output.key.value.fields.spec", "0-:",
        old ["reduce.output.key.value.fields.spec"];
}

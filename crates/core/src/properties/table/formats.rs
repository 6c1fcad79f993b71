//! Properties that say what a job's input and output files hold.

use crate::properties::classes::*;
use crate::properties::kinds::*;

properties! {
    /// How files are cut into splits and records.
    INPUT_FORMAT: InputFormat = "mapred.input.format.class", "TextInputFormat",
        old ["mapreduce.job.inputformat.class", "mapreduce.inputformat.class"];
    /// Read every file as the bytes that it is, even if it is compressed, UTF-16 or of a kind that would be refused.
    RAW_INPUT: Flag = "mr.input.raw", "false";
    /// Let input files grow while the job runs, as live logs do. Each is read up to the last line end that it had when the job began.
    GROWING_INPUT: Flag = "mr.input.growing", "false";
    /// What ends a record of the input. Unset, LF and CRLF do, and CR in a file that has no LF.
    RECORD_DELIMITER: Optional<Text> = "textinputformat.record.delimiter", "";
    /// Lines to skip at the start of each file, not of each split, such as the header of a CSV file.
    SKIP_LINES: Whole<0, 1_000_000> = "mr.input.skip.lines", "0";
    /// For `KeyValueTextInputFormat`: its first character ends a line's key.
    INPUT_KEY_SEPARATOR: Separator = "mapreduce.input.keyvaluelinerecordreader.key.value.separator", "\t",
        old ["key.value.separator.in.input.line"];
    /// For `NLineInputFormat`: the lines of one map.
    LINES_PER_MAP: Whole<1> = "mapreduce.input.lineinputformat.linespermap", "1",
        old ["mapred.line.input.format.linespermap"];
    /// For `CombineTextInputFormat`: the size at which a split is closed. 0 is no limit.
    MAX_SPLIT_SIZE: Bytes<0> = "mapreduce.input.fileinputformat.split.maxsize", "0",
        old ["mapred.max.split.size"];
    /// `NullOutputFormat` writes no parts.
    OUTPUT_FORMAT: OutputFormat = "mapred.output.format.class", "TextOutputFormat",
        old ["mapreduce.job.outputformat.class", "mapreduce.outputformat.class"];
    /// What stands between a key and its value in the output.
    OUTPUT_SEPARATOR: Text = "mapreduce.output.textoutputformat.separator", "\t",
        old ["mapred.textoutputformat.separator"];
    /// Write no part that would be empty.
    LAZY_OUTPUT: Flag = "mr.output.lazy", "false";
    /// Compress the parts.
    COMPRESS_OUTPUT: Flag = "mapreduce.output.fileoutputformat.compress", "false", old ["mapred.output.compress"];
    /// With what. The parts end in `.deflate`, `.gz`, `.bz2` or `.zst`. Snappy and LZ4 are refused.
    OUTPUT_CODEC: Text = "mapreduce.output.fileoutputformat.compress.codec", "DefaultCodec",
        old ["mapred.output.compression.codec"];
    /// Compress what the maps write for the reduces. It pays where the network or the disks are slower than the cores.
    COMPRESS_MAP_OUTPUT: Flag = "mapreduce.map.output.compress", "false", old ["mapred.compress.map.output"];
    /// `ZStandardCodec` means zstd, which packs tighter. Any other means LZ4, which is quicker.
    MAP_OUTPUT_CODEC: Text = "mapreduce.map.output.compress.codec", "DefaultCodec",
        old ["mapred.map.output.compression.codec"];
}

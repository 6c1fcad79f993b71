//! Properties that say what a job's input and output files hold.

use crate::properties::classes::*;
use crate::properties::kinds::*;
use crate::schema::Schema;

properties! {
    /// How files are cut into splits and records. `--input-format` sets it. Unset, a Parquet file is read as rows, and any other as text.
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
    /// A record is this many lines. `--record-lines` sets it.
    RECORD_LINES: Optional<Whole<1>> = "mr.input.record.lines", "";
    /// A record runs from one line that starts so to the next. `--record-start` sets it.
    RECORD_START: Optional<Text> = "mr.input.record.start", "";
    /// Makes a record of each stretch between the next two texts, both included. `-inputreader` sets all three.
    XML_READER: Optional<XmlReader> = "stream.recordreader.class", "";
    /// What such a record starts with.
    XML_BEGIN: Optional<Text> = "stream.recordreader.begin", "";
    /// What it ends with.
    XML_END: Optional<Text> = "stream.recordreader.end", "";
    /// The encoding of text and CSV files. `--encoding` sets it. Unset, text stays as it is, and CSV must be UTF-8, or UTF-16 with a BOM.
    ENCODING: Optional<Encoding> = "mr.input.encoding", "";
    /// The only columns to read of CSV or Parquet. `--columns` sets it.
    COLUMNS: Optional<Names> = "mr.input.columns", "";
    /// Types for some columns of CSV, or of folders named `column=value`. `--input-schema` sets it.
    INPUT_SCHEMA: Optional<Schema> = "mr.input.schema", "";
    /// The columns that planning found in the input, after any that Python has carried over from earlier jobs.
    FOUND_COLUMNS: Optional<Schema> = "mr.input.found-columns", "";
    /// What parts the fields of CSV. `--csv-separator` sets it. Unset, each file's first rows tell.
    CSV_SEPARATOR: Optional<CsvSeparator> = "mr.input.csv.separator", "";
    /// The columns of CSV files that have no header. `--csv-header` sets it.
    CSV_HEADER: Optional<Names> = "mr.input.csv.header", "";
    /// The longest row of CSV. A split may read this far to learn whether it starts within quotes.
    CSV_ROW_BYTES: Bytes<1> = "mr.input.csv.max-row-bytes", "2M";
    /// Put its file's name and a tab before each line, and a column `filename` in each row. `--with-filename` sets it.
    WITH_FILE_NAME: Flag = "mr.input.with-filename", "false";
    /// How many bad records the job may set aside in `_errors/`. `--max-errors` sets it.
    MAX_ERRORS: Whole<0> = "mr.input.max-errors", "0";
    /// For `KeyValueTextInputFormat`: its first character ends a line's key.
    INPUT_KEY_SEPARATOR: Separator = "mapreduce.input.keyvaluelinerecordreader.key.value.separator", "\t",
        old ["key.value.separator.in.input.line"];
    /// For `NLineInputFormat`: the lines of one map.
    LINES_PER_MAP: Whole<1> = "mapreduce.input.lineinputformat.linespermap", "1",
        old ["mapred.line.input.format.linespermap"];
    /// For `CombineTextInputFormat`: the size at which a split is closed. 0 is no limit.
    MAX_SPLIT_SIZE: Bytes<0> = "mapreduce.input.fileinputformat.split.maxsize", "0",
        old ["mapred.max.split.size"];
    /// What the parts hold. `--output-format` sets it. `NullOutputFormat` writes none.
    OUTPUT_FORMAT: OutputFormat = "mapred.output.format.class", "TextOutputFormat",
        old ["mapreduce.job.outputformat.class", "mapreduce.outputformat.class"];
    /// All the columns of CSV or Parquet output. `--output-schema` sets it. Unset, the rows tell.
    OUTPUT_SCHEMA: Optional<Schema> = "mr.output.schema", "";
    /// Put each row in folders named `column=value`. `--partition-by` sets it.
    PARTITION_BY: Optional<Names> = "mr.output.partition-by", "";
    /// How the names of the parts start.
    OUTPUT_BASE_NAME: BaseName = "mapreduce.output.basename", "part";
    /// What stands between a key and its value in the output.
    OUTPUT_SEPARATOR: Text = "mapreduce.output.textoutputformat.separator", "\t",
        old ["mapred.textoutputformat.separator"];
    /// Number the maps, and so their parts, in the order of the input, and not by their size.
    PARTS_IN_ORDER: Flag = "mr.output.input-order", "false";
    /// Write no part that would be empty.
    LAZY_OUTPUT: Flag = "mr.output.lazy", "false";
    /// Compress the parts. `--compress` sets this and the next two. Unset, only Parquet is compressed, with Snappy.
    COMPRESS_OUTPUT: Flag = "mapreduce.output.fileoutputformat.compress", "false", old ["mapred.output.compress"];
    /// With what. The parts end in `.deflate`, `.gz`, `.bz2`, `.zst`, `.snappy`, `.lz4` or `.xz`.
    OUTPUT_CODEC: Text = "mapreduce.output.fileoutputformat.compress.codec", "DefaultCodec",
        old ["mapred.output.compression.codec"];
    /// How hard: from 1 to 9, or to 19 for zstd. Unset, it is the codec's usual level.
    OUTPUT_LEVEL: Optional<Whole<1, 19>> = "mr.output.compress.level", "";
    /// Compress what the maps write for the reduces. It pays where the network or the disks are slower than the cores.
    COMPRESS_MAP_OUTPUT: Flag = "mapreduce.map.output.compress", "false", old ["mapred.compress.map.output"];
    /// `ZStandardCodec` means zstd, which packs tighter. Any other means LZ4, which is quicker.
    MAP_OUTPUT_CODEC: Text = "mapreduce.map.output.compress.codec", "DefaultCodec",
        old ["mapred.map.output.compression.codec"];
}

package mr.task;

import java.io.IOException;
import java.util.Arrays;
import mr.Errors;
import mr.Splits;
import org.apache.hadoop.fs.FSDataInputStream;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.DataInputBuffer;
import org.apache.hadoop.io.serializer.Deserializer;
import org.apache.hadoop.io.serializer.SerializationFactory;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapreduce.TaskAttemptContext;
import org.apache.hadoop.mapreduce.lib.input.FileSplit;
import org.apache.hadoop.mapreduce.lib.input.LineRecordReader;

/** Finding the input that a task has failed on. Nothing is tracked while it runs, so the split is read again. */
final class Blame {
    private static final int MAX_RECORD_CHARS = 200;

    private Blame() {
    }

    /** Whether the error came from the user's `map` or `reduce`, and so from one record. */
    static boolean isIn(String method, Throwable error) {
        return Errors.causes(error).stream().flatMap(cause -> Arrays.stream(cause.getStackTrace()))
            .anyMatch(frame -> frame.getMethodName().equals(method) && !frame.getClassName().startsWith("java.")
                && !frame.getClassName().contains("Multithreaded"));
    }

    /** `records` counts up to the one to blame, and is 0 if there is none. */
    static String ofMap(TaskAttemptContext context, Path splits, long offset, long records) throws IOException {
        JobConf conf = (JobConf) context.getConfiguration();
        Object split;
        try (FSDataInputStream in = splits.getFileSystem(conf).open(splits)) {
            split = Splits.read(in, offset, conf);
        }
        FileSplit file = Splits.fileOf(split);
        if (records == 0) {
            return file == null ? "the split " + Failure.abridged(split.toString(), MAX_RECORD_CHARS) : name(file);
        }
        String format = conf.getUseNewMapper()
            ? conf.get("mapreduce.job.inputformat.class") : conf.get("mapred.input.format.class");
        if (file == null || format != null && !format.matches("org\\.apache\\.hadoop\\..*\\.(KeyValue)?TextInputFormat")) {
            return "record " + records + " of " + ofMap(context, splits, offset, 0);
        }
        String delimiter = conf.get("textinputformat.record.delimiter");
        try (LineRecordReader lines = new LineRecordReader(delimiter == null ? null : delimiter.getBytes("UTF-8"))) {
            lines.initialize(file, context);
            for (long line = 0; line < records; line++) {
                lines.nextKeyValue();
            }
            String place = file.getStart() == 0 ? "line " + records : "the line at byte " + lines.getCurrentKey();
            return place + " of " + name(file) + ": " + quote(lines.getCurrentValue());
        }
    }

    static String ofReduce(JobConf conf, DataInputBuffer key) throws IOException {
        Deserializer<?> keys = new SerializationFactory(conf).getDeserializer(conf.getMapOutputKeyClass());
        keys.open(key);
        return "the key " + quote(keys.deserialize(null));
    }

    private static String name(FileSplit file) {
        return file.getPath().toString().replaceFirst("^file:", "");
    }

    private static String quote(Object record) {
        return '"' + Failure.abridged(String.valueOf(record), MAX_RECORD_CHARS) + '"';
    }
}

package mr.task;

import java.io.IOException;
import mr.Json;
import org.apache.hadoop.io.RawComparator;
import org.apache.hadoop.io.serializer.SerializationFactory;
import org.apache.hadoop.io.serializer.Serializer;
import org.apache.hadoop.mapred.Counters;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapred.MapOutputCollector;
import org.apache.hadoop.mapred.RawKeyValueIterator;
import org.apache.hadoop.mapred.Task;
import org.apache.hadoop.mapreduce.TaskCounter;

/** From a map's records to its output: sort, combine, spill, and merge the spills. The slot keeps the files. */
public final class Collector<K, V> implements MapOutputCollector<K, V> {
    static final String BUFFER_BYTES = "mr.java.sort.bytes";
    /** The buffer's arrays need room to grow, and the job's own code expects most of the heap. */
    private static final int HEAP_DIVISOR = 6;

    private final SegmentWriter writer = new SegmentWriter();
    private final Bytes combined = new Bytes();
    private Task.TaskReporter reporter;
    private Task.CombinerRunner<K, V> combiner;
    private RawComparator<?> comparator;
    private SortBuffer buffer;
    private Encoder toBuffer;
    private Encoder toCombined;
    private int partitions;
    private long limit;
    private int spills;
    private long records;
    private long bytes;
    private boolean isFlushed;
    /** Set while a spill is under way. A mapper that catches its failure must not get to finish. */
    private boolean isSpilling;
    private Throwable failure;

    private final class Encoder {
        private final Class<K> keyClass;
        private final Class<V> valueClass;
        private final Serializer<K> keys;
        private final Serializer<V> values;

        @SuppressWarnings("unchecked")
        Encoder(JobConf conf, Bytes keysTo, Bytes valuesTo) throws IOException {
            keyClass = (Class<K>) conf.getMapOutputKeyClass();
            valueClass = (Class<V>) conf.getMapOutputValueClass();
            keys = open(conf, keyClass, keysTo);
            values = open(conf, valueClass, valuesTo);
        }

        private <T> Serializer<T> open(JobConf conf, Class<T> type, Bytes to) throws IOException {
            Serializer<T> serializer = new SerializationFactory(conf).getSerializer(type);
            if (serializer == null) {
                throw new IOException("no serialization in io.serializations takes the map's " + type);
            }
            serializer.open(to.asData());
            return serializer;
        }

        /** In Hadoop's words, which users search for. */
        void check(String what, Class<?> expected, Object given) throws IOException {
            if (given.getClass() != expected) {
                throw new IOException("Type mismatch in " + what + ": expected " + expected.getName() + ", received "
                    + given.getClass().getName());
            }
        }
    }

    @Override
    public void init(Context context) throws IOException, ClassNotFoundException {
        JobConf conf = context.getJobConf();
        reporter = context.getReporter();
        partitions = conf.getNumReduceTasks();
        limit = Math.min(conf.getLong(BUFFER_BYTES, 0), Math.min(Runtime.getRuntime().maxMemory() / HEAP_DIVISOR, 1 << 30));
        comparator = conf.getOutputKeyComparator();
        buffer = new SortBuffer(comparator, partitions);
        toBuffer = new Encoder(conf, buffer.keys, buffer.log);
        toCombined = new Encoder(conf, combined, combined);
        Counters.Counter inputs = reporter.getCounter(TaskCounter.COMBINE_INPUT_RECORDS);
        combiner = Task.CombinerRunner.create(conf, context.getMapTask().getTaskID(), inputs, reporter, null);
    }

    @Override
    public synchronized void collect(K key, V value, int partition) throws IOException, InterruptedException {
        checkIntact();
        toBuffer.check("key from map", toBuffer.keyClass, key);
        toBuffer.check("value from map", toBuffer.valueClass, value);
        if (partition < 0 || partition >= partitions) {
            throw new IOException("Illegal partition for " + key + " (" + partition + ")");
        }
        buffer.begin();
        toBuffer.keys.serialize(key);
        toBuffer.values.serialize(value);
        bytes += buffer.end(partition);
        records++;
        reporter.progress();
        if (buffer.isFull(limit)) {
            spill(false);
        }
    }

    private void checkIntact() throws IOException {
        if (isSpilling) {
            throw new IOException("the map's output could not be sorted: " + failure, failure);
        }
    }

    @Override
    public synchronized void flush() throws IOException, InterruptedException {
        checkIntact();
        if (isFlushed) {
            return;
        }
        isFlushed = true;
        spill(spills == 0);
        if (spills > 0) {
            buffer = null;
            toBuffer = null;
            Slot.send(Slot.OUTPUT, Json.bytes(Json.object("kind", "merged")));
            for (int partition = 0; partition < partitions; partition++) {
                writer.writeAll(Merge.open(comparator));
                writer.endSegment();
            }
        }
        reporter.getCounter(TaskCounter.MAP_OUTPUT_RECORDS).increment(records);
        reporter.getCounter(TaskCounter.MAP_OUTPUT_BYTES).increment(bytes);
    }

    private void spill(boolean isAll) throws IOException, InterruptedException {
        isSpilling = true;
        try {
            buffer.sort();
            Slot.send(Slot.OUTPUT, Json.bytes(
                Json.object("kind", isAll ? "whole" : "spill", "records", buffer.records(), "widest", buffer.widest())));
            for (int partition = 0; partition < partitions; partition++) {
                RawKeyValueIterator sorted = buffer.records(partition);
                if (sorted != null && combiner != null) {
                    combine(sorted);
                } else if (sorted != null) {
                    writer.writeAll(sorted);
                }
                writer.endSegment();
            }
        } catch (IOException | RuntimeException | Error error) {
            failure = error;
            throw error;
        }
        buffer.clear();
        spills += isAll ? 0 : 1;
        isSpilling = false;
    }

    private void combine(RawKeyValueIterator sorted) throws IOException, InterruptedException {
        Counters.Counter outputs = reporter.getCounter(TaskCounter.COMBINE_OUTPUT_RECORDS);
        try {
            combiner.combine(sorted, (key, value) -> {
                toCombined.check("key from combiner", toCombined.keyClass, key);
                toCombined.check("value from combiner", toCombined.valueClass, value);
                combined.size = 0;
                toCombined.keys.serialize(key);
                int keyLength = combined.size;
                toCombined.values.serialize(value);
                writer.write(combined.array, 0, keyLength, combined.array, keyLength, combined.size - keyLength);
                outputs.increment(1);
            });
        } catch (ClassNotFoundException missing) {
            throw new IOException(missing);
        }
    }

    @Override
    public void close() {
    }
}

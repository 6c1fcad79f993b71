package mr.task;

import java.io.IOException;
import mr.Json;
import org.apache.hadoop.io.DataInputBuffer;
import org.apache.hadoop.io.RawComparator;
import org.apache.hadoop.mapred.Counters;
import org.apache.hadoop.mapred.RawKeyValueIterator;
import org.apache.hadoop.util.Progress;

/** Merges the segments that the slot has open. Ties go to the earlier one, so values keep their order. */
final class Merge implements RawKeyValueIterator {
    private static Merge ofReduce;

    private final DataInputBuffer key = new DataInputBuffer();
    private final DataInputBuffer value = new DataInputBuffer();
    private final Progress progress = new Progress();
    private final RawComparator<?> comparator;
    private final KeyOrder order;
    private final Segment[] heap;
    private int size;
    private boolean hasStarted;
    /** The key of the last value that was read. Hadoop has looked at the next key by the time that it is reduced. */
    private byte[] lastBlock;
    private int lastStart;
    private int lastLength;
    /** In the old API, a reduce starts before its first value is read. This count shows that it has. */
    private Counters.Counter groups;
    private long lastGroups;

    private final class Segment {
        private final int number;
        private byte[] block = {};
        private int at;
        private int keyLength;
        private int valueLength;
        private long prefix;

        Segment(int number) {
            this.number = number;
        }

        boolean advance() {
            at += keyLength + valueLength;
            if (at == block.length) {
                byte[] request = new byte[Integer.BYTES];
                Bytes.putInt(request, 0, number);
                block = Slot.call(Slot.NEXT, request);
                at = 0;
                if (block.length == 0) {
                    return false;
                }
            }
            keyLength = readLength();
            valueLength = readLength();
            prefix = order.prefix(block, at, keyLength) ^ Long.MIN_VALUE;
            return true;
        }

        private int readLength() {
            int length = 0;
            int shift = 0;
            for (; block[at] < 0; shift += 7) {
                length |= (block[at++] & 0x7f) << shift;
            }
            return length | block[at++] << shift;
        }

        boolean isBefore(Segment other) {
            if (prefix != other.prefix) {
                return prefix < other.prefix;
            }
            int sign = comparator.compare(block, at, keyLength, other.block, other.at, other.keyLength);
            return sign != 0 ? sign < 0 : number < other.number;
        }
    }

    private Merge(RawComparator<?> comparator, int segments) {
        this.comparator = comparator;
        order = KeyOrder.of(comparator);
        heap = new Segment[segments];
        for (int number = 0; number < segments; number++) {
            heap[size] = new Segment(number);
            size += heap[size].advance() ? 1 : 0;
        }
        for (int i = size / 2 - 1; i >= 0; i--) {
            sink(i);
        }
    }

    /** If there are too many segments for one merge, the slot first has some of them merged back to it. */
    static Merge open(RawComparator<?> comparator) throws IOException {
        while (true) {
            Json pass = Json.parse(Slot.call(Slot.MERGE, new byte[0]));
            Merge merge = new Merge(comparator, (int) pass.get("segments").number());
            if (pass.get("is_last").isTrue()) {
                return merge;
            }
            SegmentWriter writer = new SegmentWriter();
            writer.writeAll(merge);
            writer.endSegment();
        }
    }

    /** `oldGroups` is null in the new API. */
    Merge forReduce(Counters.Counter oldGroups) {
        groups = oldGroups;
        ofReduce = this;
        return this;
    }

    static void forget() {
        ofReduce = null;
    }

    static DataInputBuffer keyInReduce() {
        Merge merge = ofReduce;
        if (merge.groups != null && merge.groups.getValue() != merge.lastGroups) {
            return merge.getKey();
        }
        merge.key.reset(merge.lastBlock, merge.lastStart, merge.lastLength);
        return merge.key;
    }

    private void sink(int from) {
        Segment moving = heap[from];
        int at = from;
        for (int child = 2 * at + 1; child < size; child = 2 * at + 1) {
            child += child + 1 < size && heap[child + 1].isBefore(heap[child]) ? 1 : 0;
            if (!heap[child].isBefore(moving)) {
                break;
            }
            heap[at] = heap[child];
            at = child;
        }
        heap[at] = moving;
    }

    @Override
    public boolean next() {
        try {
            if (hasStarted && size > 0 && !heap[0].advance()) {
                heap[0] = heap[--size];
            }
            if (hasStarted && size > 1) {
                sink(0);
            }
        } catch (RuntimeException | Error error) {
            // The heap is out of order now, so a reducer that catches this must not go on.
            Failure.report(error, "");
        }
        hasStarted = true;
        return size > 0;
    }

    @Override
    public DataInputBuffer getKey() {
        Segment first = heap[0];
        key.reset(first.block, first.at, first.keyLength);
        return key;
    }

    @Override
    public DataInputBuffer getValue() {
        Segment first = heap[0];
        lastBlock = first.block;
        lastStart = first.at;
        lastLength = first.keyLength;
        lastGroups = groups == null ? 0 : groups.getValue();
        value.reset(first.block, first.at + first.keyLength, first.valueLength);
        return value;
    }

    @Override
    public Progress getProgress() {
        return progress;
    }

    @Override
    public void close() {
    }
}

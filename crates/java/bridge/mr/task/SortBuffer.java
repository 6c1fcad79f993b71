package mr.task;

import java.util.Arrays;
import org.apache.hadoop.io.DataInputBuffer;
import org.apache.hadoop.io.RawComparator;
import org.apache.hadoop.mapred.RawKeyValueIterator;
import org.apache.hadoop.util.Progress;

/**
 * A stable sort of a map's records. A hash table keeps each key once, and the values go to a log. Only the distinct keys
 * are sorted, and one pass then copies the log into their order.
 */
final class SortBuffer {
    /** An entry of the log is its key's number, a byte for the value's length or else this and four more, and the value. */
    private static final int LONG_VALUE = 0xff;
    private static final int HEAD_BYTES = 5;
    /** What a key takes in the arrays below, and in those of the sort. */
    private static final int BYTES_PER_KEY = 56;
    private static final int MAX_KEYS = 1 << 23;
    /** After so many records, a table that has found hardly any repeats is given up. */
    private static final int TRIAL_RECORDS = 1 << 15;

    final Bytes keys = new Bytes();
    final Bytes log = new Bytes();
    private final RawComparator<?> comparator;
    private final KeyOrder order;
    private final int partitions;
    private int[] keyStarts = new int[1 << 8];
    private int[] partitionOf = new int[1 << 8];
    /** Each slot is empty, or has a hash above its key's number plus one. */
    private long[] table;
    private int keyCount;
    private int logged;
    private int records;
    private int widest;
    private byte[] sorted = {};
    private int[] partitionEnds;

    SortBuffer(RawComparator<?> comparator, int partitions) {
        this.comparator = comparator;
        this.partitions = partitions;
        order = KeyOrder.of(comparator);
        clear();
    }

    void clear() {
        keyCount = 0;
        logged = 0;
        records = 0;
        table = new long[1 << 8];
    }

    int records() {
        return records;
    }

    int widest() {
        return widest;
    }

    boolean isFull(long limit) {
        return keyStarts[keyCount] + 2L * logged + (long) BYTES_PER_KEY * keyCount > limit || keyCount == MAX_KEYS;
    }

    /** The caller then writes to `keys` and `log`. What a serializer that failed has left there is dropped. */
    void begin() {
        keys.size = keyStarts[keyCount];
        log.size = logged;
        log.reserve(HEAD_BYTES);
        log.size += HEAD_BYTES;
    }

    /** Gives the record's length. */
    int end(int partition) {
        int valueLength = log.size - logged - HEAD_BYTES;
        int length = keys.size - keyStarts[keyCount] + valueLength;
        if (valueLength >= LONG_VALUE) {
            log.reserve(Integer.BYTES);
            int value = logged + HEAD_BYTES;
            System.arraycopy(log.array, value, log.array, value + Integer.BYTES, valueLength);
            Bytes.putInt(log.array, value, valueLength);
            log.size += Integer.BYTES;
        }
        if (keyCount + 1 == keyStarts.length) {
            partitionOf = Arrays.copyOf(partitionOf, 2 * keyStarts.length);
            keyStarts = Arrays.copyOf(keyStarts, 2 * keyStarts.length);
        }
        int key = table == null ? keyCount : find(partition);
        if (key == keyCount) {
            partitionOf[keyCount++] = partition;
            keyStarts[keyCount] = keys.size;
        }
        Bytes.putInt(log.array, logged, key);
        log.array[logged + Integer.BYTES] = (byte) Math.min(valueLength, LONG_VALUE);
        logged = log.size;
        widest = Math.max(widest, length);
        if (++records == TRIAL_RECORDS && keyCount > TRIAL_RECORDS - TRIAL_RECORDS / 32) {
            table = null;
        }
        return length;
    }

    /** The number of the key that was just written, which is `keyCount` if it is new. */
    private int find(int partition) {
        byte[] bytes = keys.array;
        int start = keyStarts[keyCount];
        int length = keys.size - start;
        int hash = partition;
        for (int i = 0; i < length; i++) {
            hash = (hash ^ bytes[start + i]) * 0x01000193;
        }
        hash = (hash ^ hash >>> 15) * 0x9e3779b1;
        if (2 * keyCount >= table.length) {
            growTable();
        }
        for (int slot = hash >>> 8 & table.length - 1; ; slot = slot + 1 & table.length - 1) {
            long entry = table[slot];
            if (entry == 0) {
                table[slot] = (long) hash << 32 | keyCount + 1;
                return keyCount;
            }
            int key = (int) entry - 1;
            if ((int) (entry >>> 32) == hash && partitionOf[key] == partition && holds(key, start, length)) {
                return key;
            }
        }
    }

    private boolean holds(int key, int start, int length) {
        byte[] bytes = keys.array;
        int other = keyStarts[key];
        if (keyStarts[key + 1] - other != length) {
            return false;
        }
        for (int i = 0; i < length; i++) {
            if (bytes[start + i] != bytes[other + i]) {
                return false;
            }
        }
        return true;
    }

    private void growTable() {
        long[] grown = new long[2 * table.length];
        for (long entry : table) {
            if (entry != 0) {
                int slot = (int) (entry >>> 40) & grown.length - 1;
                while (grown[slot] != 0) {
                    slot = slot + 1 & grown.length - 1;
                }
                grown[slot] = entry;
            }
        }
        table = grown;
    }

    void sort() {
        int[] inOrder = sortKeys();
        // Keys that differ in their bytes but compare as equal share a rank, so that their values keep their order.
        boolean mayTie = order == KeyOrder.UNKNOWN && keyCount < records;
        int[] ranks = new int[keyCount];
        for (int i = 1; i < keyCount; i++) {
            int before = inOrder[i - 1];
            int key = inOrder[i];
            boolean ties = mayTie && partitionOf[before] == partitionOf[key] && compare(before, key) == 0;
            ranks[key] = ties ? ranks[before] : i;
        }
        int[] places = sizesOfRanks(ranks);
        partitionEnds = new int[partitions + 1];
        for (int rank = 0, sum = 0; rank < keyCount; rank++) {
            int size = places[rank];
            places[rank] = sum;
            sum += size;
            partitionEnds[partitionOf[inOrder[rank]] + 1] = sum;
        }
        for (int partition = 1; partition <= partitions; partition++) {
            partitionEnds[partition] = Math.max(partitionEnds[partition], partitionEnds[partition - 1]);
        }
        copyInOrder(ranks, places);
    }

    private int[] sizesOfRanks(int[] ranks) {
        int[] sizes = new int[keyCount];
        for (int at = 0, size; at < logged; at += size) {
            size = entrySize(log.array, at);
            sizes[ranks[Bytes.getInt(log.array, at)]] += size;
        }
        return sizes;
    }

    private void copyInOrder(int[] ranks, int[] places) {
        sorted = sorted.length < logged ? new byte[logged] : sorted;
        for (int at = 0, size; at < logged; at += size) {
            size = entrySize(log.array, at);
            int rank = ranks[Bytes.getInt(log.array, at)];
            System.arraycopy(log.array, at, sorted, places[rank], size);
            places[rank] += size;
        }
    }

    private static int entrySize(byte[] bytes, int at) {
        int length = bytes[at + Integer.BYTES] & 0xff;
        return HEAD_BYTES + (length < LONG_VALUE ? length : Integer.BYTES + Bytes.getInt(bytes, at + HEAD_BYTES));
    }

    /** First as numbers that hold the partition, a prefix and the key's own number. Then ties go to the comparator. */
    private int[] sortKeys() {
        int low = Integer.SIZE - Integer.numberOfLeadingZeros(keyCount);
        int high = Integer.SIZE + 1 - Integer.numberOfLeadingZeros(partitions - 1);
        long[] entries = new long[keyCount];
        for (int key = 0; key < keyCount; key++) {
            long prefix = order.prefix(keys.array, keyStarts[key], keyStarts[key + 1] - keyStarts[key]);
            entries[key] = (long) partitionOf[key] << Long.SIZE - high | prefix >>> high + low << low | key;
        }
        Arrays.sort(entries);
        int[] inOrder = new int[keyCount];
        int[] spare = new int[keyCount];
        for (int from = 0, to = 0; from < keyCount; from = to) {
            for (; to < keyCount && entries[to] >>> low == entries[from] >>> low; to++) {
                inOrder[to] = (int) (entries[to] & (1L << low) - 1);
            }
            mergeSort(inOrder, spare, from, to);
        }
        return inOrder;
    }

    private int compare(int one, int other) {
        return comparator.compare(keys.array, keyStarts[one], keyStarts[one + 1] - keyStarts[one],
            keys.array, keyStarts[other], keyStarts[other + 1] - keyStarts[other]);
    }

    /** Java's own stable sort wants objects, and throws if a comparator contradicts itself, which Hadoop allows. */
    private void mergeSort(int[] items, int[] spare, int from, int to) {
        if (to - from < 2) {
            return;
        }
        int middle = from + to >>> 1;
        mergeSort(items, spare, from, middle);
        mergeSort(items, spare, middle, to);
        if (to - from > 8 && compare(items[middle - 1], items[middle]) <= 0) {
            return;
        }
        System.arraycopy(items, from, spare, from, middle - from);
        for (int left = from, right = middle, out = from; left < middle; out++) {
            items[out] = right < to && compare(spare[left], items[right]) > 0 ? items[right++] : spare[left++];
        }
    }

    /** After `sort`. Null if the partition has no record. */
    RawKeyValueIterator records(int partition) {
        int start = partitionEnds[partition];
        return start == partitionEnds[partition + 1] ? null : new Records(start, partitionEnds[partition + 1]);
    }

    private final class Records implements RawKeyValueIterator {
        private final DataInputBuffer key = new DataInputBuffer();
        private final DataInputBuffer value = new DataInputBuffer();
        private final int end;
        private int at;
        private int next;

        Records(int start, int end) {
            next = start;
            this.end = end;
        }

        @Override
        public boolean next() {
            if (next == end) {
                return false;
            }
            at = next;
            next += entrySize(sorted, at);
            return true;
        }

        @Override
        public DataInputBuffer getKey() {
            int number = Bytes.getInt(sorted, at);
            key.reset(keys.array, keyStarts[number], keyStarts[number + 1] - keyStarts[number]);
            return key;
        }

        @Override
        public DataInputBuffer getValue() {
            int start = at + HEAD_BYTES + ((sorted[at + Integer.BYTES] & 0xff) == LONG_VALUE ? Integer.BYTES : 0);
            value.reset(sorted, start, next - start);
            return value;
        }

        @Override
        public Progress getProgress() {
            return null;
        }

        @Override
        public void close() {
        }
    }
}

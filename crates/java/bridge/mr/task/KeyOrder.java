package mr.task;

import org.apache.hadoop.io.BytesWritable;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.RawComparator;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.io.WritableUtils;

/** What is known of a comparator by its exact class. Under a known one, keys are equal only if their bytes are. */
enum KeyOrder {
    TEXT, BYTES, SIGNED, DECREASING, UNKNOWN;

    static KeyOrder of(RawComparator<?> comparator) {
        Class<?> exact = comparator.getClass();
        if (exact == Text.Comparator.class) {
            return TEXT;
        }
        if (exact == BytesWritable.Comparator.class) {
            return BYTES;
        }
        if (exact == IntWritable.Comparator.class || exact == LongWritable.Comparator.class) {
            return SIGNED;
        }
        return exact == LongWritable.DecreasingComparator.class ? DECREASING : UNKNOWN;
    }

    /** Eight bytes that sort, unsigned, as the comparator does. Ties go to the comparator, so 0 is always right. */
    long prefix(byte[] bytes, int at, int length) {
        if (this == UNKNOWN || length == 0) {
            return 0;
        }
        int skip = this == TEXT ? WritableUtils.decodeVIntSize(bytes[at]) : this == BYTES ? Integer.BYTES : 0;
        long word = 0;
        for (int i = 0, count = Math.min(Long.BYTES, length - skip); i < count; i++) {
            word |= (bytes[at + skip + i] & 0xffL) << 56 - 8 * i;
        }
        return this == SIGNED ? word ^ Long.MIN_VALUE : this == DECREASING ? word ^ Long.MAX_VALUE : word;
    }
}

package mr.task;

import java.io.IOException;
import org.apache.hadoop.io.DataInputBuffer;
import org.apache.hadoop.mapred.RawKeyValueIterator;

/** Sends sorted records to the slot, which stores them with their checksums. */
final class SegmentWriter {
    private static final int FRAME_BYTES = 128 << 10;
    private final Bytes frame = new Bytes();

    void write(byte[] key, int keyStart, int keyLength, byte[] value, int valueStart, int valueLength) {
        frame.writeLength(keyLength);
        frame.writeLength(valueLength);
        frame.write(key, keyStart, keyLength);
        frame.write(value, valueStart, valueLength);
        if (frame.size >= FRAME_BYTES) {
            send();
        }
    }

    void writeAll(RawKeyValueIterator records) throws IOException {
        while (records.next()) {
            // The length of such a buffer is where it ends.
            DataInputBuffer key = records.getKey();
            DataInputBuffer value = records.getValue();
            int keyStart = key.getPosition();
            int valueStart = value.getPosition();
            write(key.getData(), keyStart, key.getLength() - keyStart,
                value.getData(), valueStart, value.getLength() - valueStart);
        }
    }

    /** An empty frame tells that. */
    void endSegment() {
        if (frame.size > 0) {
            send();
        }
        send();
    }

    private void send() {
        Slot.send(Slot.RECORDS, frame.array, frame.size);
        frame.size = 0;
    }
}

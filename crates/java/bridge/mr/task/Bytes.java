package mr.task;

import java.io.DataOutputStream;
import java.io.OutputStream;
import java.util.Arrays;

/** A growing array that takes no lock. */
final class Bytes extends OutputStream {
    byte[] array = new byte[1 << 12];
    int size;

    /** For a serializer, which would otherwise put a stream in between that locks for each byte. */
    DataOutputStream asData() {
        return new DataOutputStream(this) {
            @Override
            public void write(int one) {
                Bytes.this.write(one);
            }

            @Override
            public void write(byte[] bytes, int at, int count) {
                Bytes.this.write(bytes, at, count);
            }
        };
    }

    void reserve(int more) {
        if (more > array.length - size) {
            array = Arrays.copyOf(array, Math.max(Math.addExact(size, more), array.length + (array.length >> 1)));
        }
    }

    @Override
    public void write(int one) {
        reserve(1);
        array[size++] = (byte) one;
    }

    @Override
    public void write(byte[] bytes, int at, int count) {
        reserve(count);
        System.arraycopy(bytes, at, array, size, count);
        size += count;
    }

    /** As LEB128. */
    void writeLength(int length) {
        int rest = length;
        for (; rest >= 0x80; rest >>>= 7) {
            write(rest | 0x80);
        }
        write(rest);
    }

    static int getInt(byte[] bytes, int at) {
        return bytes[at] & 0xff | (bytes[at + 1] & 0xff) << 8 | (bytes[at + 2] & 0xff) << 16 | bytes[at + 3] << 24;
    }

    static void putInt(byte[] bytes, int at, int value) {
        bytes[at] = (byte) value;
        bytes[at + 1] = (byte) (value >> 8);
        bytes[at + 2] = (byte) (value >> 16);
        bytes[at + 3] = (byte) (value >> 24);
    }
}

package mr.task;

import java.io.BufferedInputStream;
import java.io.BufferedOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.FileDescriptor;
import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.IOException;

/** The socket to the slot, which is this JVM's standard input. docs/workers.md lists the frames. */
final class Slot {
    static final char ALIVE = 'a';
    static final char OUTPUT = 'o';
    static final char RECORDS = 'p';
    static final char MERGE = 'm';
    static final char NEXT = 'n';
    static final char FILE = 'i';
    static final char DONE = 'd';
    static final char FAILED = 'f';

    private static final DataInputStream IN =
        new DataInputStream(new BufferedInputStream(new FileInputStream(FileDescriptor.in)));
    private static final DataOutputStream OUT =
        new DataOutputStream(new BufferedOutputStream(new FileOutputStream(FileDescriptor.in)));

    private Slot() {
    }

    static void send(char kind, byte[] body) {
        send(kind, body, body.length);
    }

    static synchronized void send(char kind, byte[] body, int length) {
        try {
            OUT.write(kind);
            OUT.writeInt(Integer.reverseBytes(length));
            OUT.write(body, 0, length);
            OUT.flush();
        } catch (IOException gone) {
            Runtime.getRuntime().halt(1);
        }
    }

    /** The slot speaks only to open an attempt and to answer, so the kind of its frame is known. */
    static synchronized byte[] receive() {
        try {
            IN.readByte();
            byte[] body = new byte[Integer.reverseBytes(IN.readInt())];
            IN.readFully(body);
            return body;
        } catch (IOException gone) {
            Runtime.getRuntime().halt(1);
            throw new AssertionError(gone);
        } catch (OutOfMemoryError full) {
            // The rest of the frame is unread, so code that caught this must not go on.
            Failure.report(full, "");
            throw full;
        }
    }

    static synchronized byte[] call(char kind, byte[] body) {
        send(kind, body);
        return receive();
    }
}

package mr.fs;

import java.io.BufferedOutputStream;
import java.io.EOFException;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.io.OutputStream;
import java.net.URI;
import java.util.Arrays;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import mr.Json;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FSDataInputStream;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.FSInputStream;
import org.apache.hadoop.fs.FileAlreadyExistsException;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.PathIsNotEmptyDirectoryException;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.util.Progressable;

/** Files that mr reads and writes for the JVM. A new one appears when it is closed. */
public final class Served extends FileSystem {
    private static final int CHUNK_BYTES = 256 << 10;
    private static final AtomicLong STREAMS = new AtomicLong();
    private static volatile Server server;
    /** What mr calls the root, with no slash at its end. */
    private final String root;
    private URI uri;
    private Path workingDirectory;

    /** The slot in a task, and `mr-client drive` in a driver. A request and an answer are a line of JSON and data. */
    public interface Server {
        byte[] call(Configuration conf, byte[] request) throws IOException;
    }

    public Served(String root) {
        this.root = root;
    }

    public static void serveBy(Server one) {
        server = one;
    }

    @Override
    public void initialize(URI name, Configuration conf) throws IOException {
        super.initialize(name, conf);
        setConf(conf);
        uri = URI.create(name.getScheme() + "://" + (name.getAuthority() == null ? "/" : name.getAuthority()));
        workingDirectory = new Path("/user/" + UserGroupInformation.getCurrentUser().getShortUserName());
        workingDirectory = makeQualified(workingDirectory);
    }

    private String locate(Path path) {
        return root + makeQualified(path).toUri().getPath();
    }

    private final class Answer {
        private final byte[] bytes;
        private final Json head;
        private int dataStart;

        Answer(String op, Path path, byte[] data, Object... more) throws IOException {
            Map<String, Object> fields = Json.object(more);
            fields.putAll(Json.object("op", op, "path", locate(path)));
            byte[] line = Json.bytes(fields);
            byte[] request = Arrays.copyOf(line, line.length + 1 + data.length);
            request[line.length] = '\n';
            System.arraycopy(data, 0, request, line.length + 1, data.length);
            bytes = server.call(getConf(), request);
            while (bytes[dataStart] != '\n') {
                dataStart++;
            }
            head = Json.parse(Arrays.copyOf(bytes, dataStart++));
            if (!head.get("error").isNull()) {
                throw new IOException(head.get("error").text());
            }
        }
    }

    private Answer ask(String op, Path path, Object... more) throws IOException {
        return new Answer(op, path, new byte[0], more);
    }

    private FileStatus status(Json entry, Path path) {
        return new FileStatus(entry.get("len").number(), entry.get("is_folder").isTrue(), 1, getDefaultBlockSize(path),
            entry.get("modified_ms").number(), makeQualified(path));
    }

    @Override
    public FileStatus getFileStatus(Path path) throws IOException {
        Json entry = ask("stat", path).head.get("entry");
        if (entry.isNull()) {
            throw new FileNotFoundException("File " + path + " does not exist");
        }
        return status(entry, path);
    }

    @Override
    public FileStatus[] listStatus(Path path) throws IOException {
        FileStatus top = getFileStatus(path);
        if (!top.isDirectory()) {
            return new FileStatus[] {top};
        }
        return ask("list", path).head.get("entries").items().stream()
            .map(entry -> status(entry, new Path(path, new Path(null, null, entry.get("name").text()))))
            .toArray(FileStatus[]::new);
    }

    @Override
    public FSDataInputStream open(Path path, int bufferSize) throws IOException {
        FileStatus file = getFileStatus(path);
        if (file.isDirectory()) {
            throw new FileNotFoundException(path + " is a directory");
        }
        return new FSDataInputStream(new Reader(path, file.getLen()));
    }

    @Override
    public FSDataOutputStream create(Path path, FsPermission permission, boolean overwrite, int bufferSize,
            short replication, long blockSize, Progressable progress) throws IOException {
        if (!overwrite && exists(path)) {
            throw new FileAlreadyExistsException(path + " already exists");
        }
        return new FSDataOutputStream(new BufferedOutputStream(new Writer(path), CHUNK_BYTES), statistics);
    }

    @Override
    public FSDataOutputStream append(Path path, int bufferSize, Progressable progress) throws IOException {
        throw new IOException("cannot append to " + path + "\nhint: in the store and on S3, write a new file");
    }

    /** By the rules of HDFS. */
    @Override
    public boolean rename(Path from, Path to) throws IOException {
        Path target = exists(to) && getFileStatus(to).isDirectory() ? new Path(to, from.getName()) : to;
        if (!exists(from) || exists(target)) {
            return false;
        }
        ask("rename", from, "to", locate(target));
        return true;
    }

    @Override
    public boolean delete(Path path, boolean recursive) throws IOException {
        if (!exists(path)) {
            return false;
        }
        if (!recursive && getFileStatus(path).isDirectory() && listStatus(path).length > 0) {
            throw new PathIsNotEmptyDirectoryException(path.toString());
        }
        ask("remove", path);
        return true;
    }

    @Override
    public boolean mkdirs(Path path, FsPermission permission) throws IOException {
        ask("mkdir", path);
        return true;
    }

    @Override
    public URI getUri() {
        return uri;
    }

    @Override
    public Path getWorkingDirectory() {
        return workingDirectory;
    }

    @Override
    public void setWorkingDirectory(Path folder) {
        workingDirectory = makeQualified(folder);
    }

    private final class Reader extends FSInputStream {
        private final long stream = STREAMS.incrementAndGet();
        private final Path path;
        private final long length;
        private long position;
        private Answer chunk;
        private long chunkStart;
        private long chunkEnd;

        Reader(Path path, long length) {
            this.path = path;
            this.length = length;
        }

        @Override
        public synchronized int read(byte[] into, int at, int wanted) throws IOException {
            if (wanted == 0 || position >= length) {
                return wanted == 0 ? 0 : -1;
            }
            if (position < chunkStart || position >= chunkEnd) {
                chunk = ask("read", path, "stream", stream, "offset", position, "len", CHUNK_BYTES);
                chunkStart = position;
                chunkEnd = position + chunk.bytes.length - chunk.dataStart;
                if (chunkEnd == position) {
                    throw new EOFException(path + " has become shorter");
                }
            }
            int count = (int) Math.min(wanted, chunkEnd - position);
            System.arraycopy(chunk.bytes, chunk.dataStart + (int) (position - chunkStart), into, at, count);
            position += count;
            statistics.incrementBytesRead(count);
            return count;
        }

        @Override
        public int read() throws IOException {
            byte[] one = new byte[1];
            return read(one, 0, 1) < 0 ? -1 : one[0] & 0xff;
        }

        @Override
        public synchronized int available() {
            return (int) Math.max(0, Math.min(length - position, Integer.MAX_VALUE));
        }

        @Override
        public synchronized void seek(long to) throws IOException {
            if (to < 0 || to > length) {
                throw new EOFException("cannot seek to " + to + " in " + path);
            }
            position = to;
        }

        @Override
        public synchronized long getPos() {
            return position;
        }

        @Override
        public boolean seekToNewSource(long to) {
            return false;
        }

        @Override
        public void close() throws IOException {
            ask("close", path, "stream", stream);
        }
    }

    private final class Writer extends OutputStream {
        private final long stream = STREAMS.incrementAndGet();
        private final Path path;

        Writer(Path path) throws IOException {
            this.path = path;
            ask("create", path, "stream", stream);
        }

        @Override
        public void write(int one) throws IOException {
            write(new byte[] {(byte) one}, 0, 1);
        }

        @Override
        public void write(byte[] bytes, int start, int count) throws IOException {
            for (int at = start, end = start + count; at < end; at += CHUNK_BYTES) {
                byte[] chunk = Arrays.copyOfRange(bytes, at, Math.min(end, at + CHUNK_BYTES));
                new Answer("write", path, chunk, "stream", stream);
            }
        }

        @Override
        public void close() throws IOException {
            ask("close", path, "stream", stream);
        }
    }
}

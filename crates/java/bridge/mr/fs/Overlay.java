package mr.fs;

import java.io.File;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.net.URI;
import java.util.Map;
import java.util.TreeMap;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.BlockLocation;
import org.apache.hadoop.fs.FSDataInputStream;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.FileChecksum;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.FileUtil;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.util.Progressable;

/**
 * A file system on which the job's output folder stands for a hidden one. The job's code keeps the paths that it knows,
 * and yet nothing that it writes there is seen before the commit.
 */
public class Overlay extends FileSystem {
    private static volatile boolean isInTask;
    private static volatile Redirect redirect;
    protected FileSystem base;

    private static final class Redirect {
        private Path output;
        private FileSystem fs;
        private Path hidden;
        private boolean outputExists;
    }

    /** A path on one of the two file systems. */
    private static final class Place {
        private final FileSystem fs;
        private final Path path;

        Place(FileSystem fs, Path path) {
            this.fs = fs;
            this.path = path;
        }
    }

    Overlay(FileSystem base) {
        this.base = base;
    }

    static boolean isInTask() {
        return isInTask;
    }

    /** For a JVM that runs tasks, before it opens a file system. */
    public static void enable() {
        isInTask = true;
        System.setProperty("mr.hdfs.class", Mounted.class.getName());
    }

    /** From now on. The files of an output that exists can be read, and keep their bytes. */
    public static void redirect(Path output, FileSystem fs, Path hidden, boolean outputExists) {
        Redirect next = new Redirect();
        next.output = output;
        next.fs = fs;
        next.hidden = hidden;
        next.outputExists = outputExists;
        redirect = next;
    }

    public static void endRedirect() {
        redirect = null;
    }

    private Place toWrite(Path path) {
        Redirect now = redirect;
        if (now != null) {
            String whole = base.makeQualified(path).toUri().getPath();
            String top = now.output.toUri().getPath();
            if ((whole + "/").startsWith(top + "/") && holds(now.output)) {
                String below = whole.substring(top.length());
                return new Place(now.fs, new Path(null, null, now.hidden.toUri().getPath() + below));
            }
        }
        return new Place(base, path);
    }

    private Place toRead(Path path) throws IOException {
        Place place = toWrite(path);
        return place.fs != base && redirect.outputExists && !place.fs.exists(place.path) ? new Place(base, path) : place;
    }

    private boolean holds(Path path) {
        try {
            base.makeQualified(path);
            return true;
        } catch (IllegalArgumentException otherFileSystem) {
            return false;
        }
    }

    File pathToFile(Path path) {
        Place place = toWrite(path);
        return place.fs instanceof Disk ? ((Disk) place.fs).pathToFile(place.path) : ((Disk) base).pathToFile(path);
    }

    @Override
    public void initialize(URI uri, Configuration conf) throws IOException {
        setConf(conf);
        base.setConf(conf);
        base.initialize(uri, conf);
        super.initialize(uri, conf);
    }

    @Override
    public FileStatus getFileStatus(Path path) throws IOException {
        Place place = toRead(path);
        if (place.fs == base) {
            return base.getFileStatus(path);
        }
        try {
            FileStatus status = place.fs.getFileStatus(place.path);
            status.setPath(makeQualified(path));
            return status;
        } catch (FileNotFoundException hidden) {
            throw new FileNotFoundException("File " + path + " does not exist");
        }
    }

    @Override
    public FileStatus[] listStatus(Path path) throws IOException {
        Place place = toRead(path);
        if (place.fs == base) {
            return base.listStatus(path);
        }
        FileStatus top = getFileStatus(path);
        if (!top.isDirectory()) {
            return new FileStatus[] {top};
        }
        Map<String, FileStatus> found = new TreeMap<>();
        if (redirect.outputExists && base.exists(path)) {
            for (FileStatus old : base.listStatus(path)) {
                found.put(old.getPath().getName(), old);
            }
        }
        for (FileStatus status : place.fs.listStatus(place.path)) {
            String name = status.getPath().getName();
            status.setPath(new Path(top.getPath(), new Path(null, null, name)));
            found.put(name, status);
        }
        return found.values().toArray(new FileStatus[0]);
    }

    @Override
    public FSDataInputStream open(Path path, int bufferSize) throws IOException {
        Place place = toRead(path);
        return place.fs.open(place.path, bufferSize);
    }

    @Override
    public FSDataOutputStream create(Path path, FsPermission permission, boolean overwrite, int bufferSize,
            short replication, long blockSize, Progressable progress) throws IOException {
        Place place = toWrite(path);
        return place.fs.create(place.path, permission, overwrite, bufferSize, replication, blockSize, progress);
    }

    @Override
    public FSDataOutputStream append(Path path, int bufferSize, Progressable progress) throws IOException {
        Place place = toWrite(path);
        return place.fs.append(place.path, bufferSize, progress);
    }

    @Override
    public boolean mkdirs(Path path, FsPermission permission) throws IOException {
        Place place = toWrite(path);
        return place.fs.mkdirs(place.path, permission);
    }

    @Override
    public boolean rename(Path from, Path to) throws IOException {
        Place source = toWrite(from);
        Place target = toWrite(to);
        if (source.fs == target.fs) {
            return source.fs.rename(source.path, target.path);
        }
        return source.fs.exists(source.path)
            && FileUtil.copy(source.fs, source.path, target.fs, target.path, true, getConf());
    }

    /** A committer deletes the old file that a new one replaces. Here that waits for the job's commit. */
    @Override
    public boolean delete(Path path, boolean recursive) throws IOException {
        Place place = toWrite(path);
        return place.fs.delete(place.path, recursive) || place.fs != base && redirect.outputExists && base.exists(path);
    }

    @Override
    public void setPermission(Path path, FsPermission permission) throws IOException {
        Place place = toRead(path);
        place.fs.setPermission(place.path, permission);
    }

    @Override
    public void setOwner(Path path, String user, String group) throws IOException {
        Place place = toRead(path);
        place.fs.setOwner(place.path, user, group);
    }

    @Override
    public void setTimes(Path path, long modified, long accessed) throws IOException {
        Place place = toRead(path);
        place.fs.setTimes(place.path, modified, accessed);
    }

    @Override
    public boolean setReplication(Path path, short replication) throws IOException {
        Place place = toRead(path);
        return place.fs.setReplication(place.path, replication);
    }

    @Override
    public FileChecksum getFileChecksum(Path path, long length) throws IOException {
        Place place = toRead(path);
        return place.fs.getFileChecksum(place.path, length);
    }

    @Override
    public BlockLocation[] getFileBlockLocations(FileStatus file, long start, long length) throws IOException {
        return toRead(file.getPath()).fs == base
            ? base.getFileBlockLocations(file, start, length) : super.getFileBlockLocations(file, start, length);
    }

    @Override
    public long getDefaultBlockSize(Path path) {
        return base.getDefaultBlockSize(path);
    }

    @Override
    public short getDefaultReplication(Path path) {
        return base.getDefaultReplication(path);
    }

    @Override
    public FileSystem[] getChildFileSystems() {
        return new FileSystem[] {base};
    }

    @Override
    public URI getUri() {
        return base.getUri();
    }

    @Override
    public String getScheme() {
        return getUri().getScheme();
    }

    @Override
    public Path makeQualified(Path path) {
        return base.makeQualified(path);
    }

    @Override
    protected void checkPath(Path path) {
        base.makeQualified(path);
    }

    @Override
    public Path getHomeDirectory() {
        return base.getHomeDirectory();
    }

    @Override
    public Path getWorkingDirectory() {
        return base.getWorkingDirectory();
    }

    @Override
    public void setWorkingDirectory(Path folder) {
        base.setWorkingDirectory(folder);
    }

    @Override
    public void close() throws IOException {
        super.close();
        base.close();
    }
}

package mr.fs;

import java.io.File;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.attribute.PosixFileAttributes;
import java.nio.file.attribute.PosixFilePermission;
import java.util.Collections;
import java.util.EnumSet;
import java.util.Map;
import java.util.Set;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.RawLocalFileSystem;
import org.apache.hadoop.fs.permission.FsPermission;

/** Local files. Without libhadoop, Hadoop's own class starts a `chmod` or an `ls` for each. */
public final class Disk extends RawLocalFileSystem {
    private static final int OWNER_READ = 0400;
    private static volatile Map<File, File> shipped = Collections.emptyMap();

    /** Paths that exist only for the driver, each with this node's copy. */
    public static void setShipped(Map<File, File> copies) {
        shipped = copies;
    }

    /** With its scheme, since the default file system may be another. */
    public static Path pathOf(File file) {
        return new Path("file", null, file.getPath());
    }

    @Override
    public File pathToFile(Path path) {
        File file = super.pathToFile(path);
        for (File above = file; above != null && !shipped.isEmpty(); above = above.getParentFile()) {
            File copy = shipped.get(above);
            if (copy != null) {
                return new File(copy + file.getPath().substring(above.getPath().length()));
            }
        }
        return file;
    }

    @Override
    public void setPermission(Path path, FsPermission permission) throws IOException {
        Set<PosixFilePermission> bits = EnumSet.allOf(PosixFilePermission.class);
        bits.removeIf(bit -> (permission.toShort() & OWNER_READ >> bit.ordinal()) == 0);
        Files.setPosixFilePermissions(pathToFile(path).toPath(), bits);
    }

    @Override
    public FileStatus getFileStatus(Path path) throws IOException {
        File file = pathToFile(path);
        if (!file.exists()) {
            throw new FileNotFoundException("File " + path + " does not exist");
        }
        PosixFileAttributes found = Files.readAttributes(file.toPath(), PosixFileAttributes.class);
        int mode = 0;
        for (PosixFilePermission bit : found.permissions()) {
            mode |= OWNER_READ >> bit.ordinal();
        }
        return new FileStatus(found.size(), found.isDirectory(), 1, getDefaultBlockSize(path),
            found.lastModifiedTime().toMillis(), found.lastAccessTime().toMillis(), new FsPermission((short) mode),
            found.owner().getName(), found.group().getName(),
            makeQualified(new Path(null, null, makeQualified(path).toUri().getPath())));
    }

    @Override
    public FileStatus[] listStatus(Path path) throws IOException {
        FileStatus status = getFileStatus(path);
        return status.isDirectory() ? super.listStatus(path) : new FileStatus[] {status};
    }
}

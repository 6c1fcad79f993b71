package mr.fs;

import java.io.File;
import java.io.IOException;
import java.net.URI;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.LocalFileSystem;
import org.apache.hadoop.fs.Path;

/** `file:`, with no `.crc` files. */
public final class LocalFs extends LocalFileSystem {
    public LocalFs() {
        super(Overlay.isInTask() ? new Overlay(new Disk()) : new Disk());
        setWriteChecksum(false);
        setVerifyChecksum(false);
    }

    /** Hadoop's own would skip the inner one's. */
    @Override
    public void initialize(URI name, Configuration conf) throws IOException {
        fs.initialize(name, conf);
        super.initialize(name, conf);
    }

    @Override
    public File pathToFile(Path path) {
        return fs instanceof Overlay ? ((Overlay) fs).pathToFile(path) : super.pathToFile(path);
    }
}

package mr.fs;

import java.io.IOException;
import java.net.URI;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.DistributedFileSystem;

/** HDFS through Hadoop's own client, and the store and S3 through mr. `hdfs:` with no host is the store. */
public final class Mounted extends Overlay {
    public Mounted() {
        super(null);
    }

    @Override
    public void initialize(URI uri, Configuration conf) throws IOException {
        boolean isHdfs = uri.getScheme().equals("hdfs");
        if (isHdfs && uri.getAuthority() != null) {
            base = new DistributedFileSystem();
        } else if (isHdfs || uri.getScheme().equals("cluster")) {
            base = new Served("cluster://" + (uri.getAuthority() == null ? "" : uri.getAuthority()));
        } else {
            base = new Served("s3://" + uri.getAuthority());
        }
        super.initialize(uri, conf);
    }
}

package mr;

import java.io.IOException;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FSDataInputStream;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.io.serializer.Deserializer;
import org.apache.hadoop.io.serializer.SerializationFactory;
import org.apache.hadoop.mapreduce.lib.input.FileSplit;

/** Reading the splits in `job.split`, of either API. */
public final class Splits {
    private Splits() {
    }

    public static Object read(FSDataInputStream in, long offset, Configuration conf) throws IOException {
        in.seek(offset);
        String name = Text.readString(in);
        Class<?> type = conf.getClassByNameOrNull(name);
        if (type == null) {
            throw new IOException(new ClassNotFoundException(name));
        }
        Deserializer<?> splits = new SerializationFactory(conf).getDeserializer(type);
        splits.open(in);
        return splits.deserialize(null);
    }

    /** Null unless the split is a range of one file. */
    public static FileSplit fileOf(Object split) {
        if (split instanceof org.apache.hadoop.mapred.FileSplit) {
            org.apache.hadoop.mapred.FileSplit old = (org.apache.hadoop.mapred.FileSplit) split;
            return new FileSplit(old.getPath(), old.getStart(), old.getLength(), null);
        }
        return split instanceof FileSplit ? (FileSplit) split : null;
    }
}

package jobs;

import java.io.IOException;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.Arrays;
import java.util.List;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.NullWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.Mapper;

/** The distributed cache, libraries and secrets. The tests pass `-files`, `-archives` and `-libjars`. */
public final class Shipping {
    private Shipping() {
    }

    static void cache(Case given) throws Exception {
        Job job = given.over("shops.txt", Text.class, NullWritable.class, 0);
        Path shops = new Path(given.in, "shops.txt");
        job.addCacheFile(new URI(shops.getFileSystem(given.conf).makeQualified(shops).toUri() + "#lookup"));
        job.getCredentials().addSecretKey(new Text("word"), new byte[] {1, 2});
        job.setMapperClass(Look.class);
        given.run(job);
    }

    public static class Look extends Mapper<LongWritable, Text, Text, NullWritable> {
        @Override
        protected void map(LongWritable key, Text value, Context context) throws IOException, InterruptedException {
            Configuration conf = context.getConfiguration();
            Path cached = new Path(context.getCacheFiles()[0].toString().replace("#lookup", ""));
            List<Object> seen = Arrays.asList(
                Files.readAllLines(Paths.get("lookup")),
                Files.readAllLines(Paths.get("note.txt")),
                Files.readAllLines(Paths.get("bundle/inner.txt")),
                Case.lines(FileSystem.getLocal(conf).open(new Path("lookup"))),
                Case.lines(cached.getFileSystem(new Configuration()).open(cached)),
                context.getCredentials().getSecretKey(new Text("word")).length,
                conf.getClassByNameOrNull("extra.FromLibjars"),
                conf.getClassByNameOrNull("extra.FromLib"),
                org.apache.commons.lang3.StringUtils.reverse(value.toString()));
            context.write(new Text(seen.toString()), NullWritable.get());
        }
    }
}

package mr;

import java.io.File;
import java.io.IOException;
import java.net.URL;
import java.nio.file.Files;
import java.util.Arrays;
import java.util.Collections;
import java.util.Enumeration;
import java.util.List;
import mr.fs.Disk;
import mr.fs.Overlay;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormat;
import org.apache.hadoop.mapreduce.lib.map.RegexMapper;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;
import org.apache.hadoop.mapreduce.lib.reduce.LongSumReducer;
import org.apache.hadoop.util.GenericOptionsParser;

/**
 * Runs a small job on Hadoop's local runner, so that the JVM can list the classes that a driver and a task load. Its
 * archive of those takes about half off each start. The arguments are an empty folder and the bridge's own classes.
 */
public final class Training {
    private Training() {
    }

    public static void main(String[] args) throws Exception {
        File input = new File(args[0], "in");
        Files.write(input.toPath(), Arrays.asList("a b", "b"));
        // The first provider is the bridge's own.
        Thread.currentThread().setContextClassLoader(new ClassLoader(Training.class.getClassLoader()) {
            @Override
            public Enumeration<URL> getResources(String name) throws IOException {
                List<URL> found = Collections.list(super.getResources(name));
                return Collections.enumeration(name.endsWith("ClientProtocolProvider") ? found.subList(1, found.size()) : found);
            }
        });
        // The local runner's metrics would need a jar that a job does not.
        System.setProperty("hadoop.metrics.init.mode", "STANDBY");
        Setup.addDefaults();
        Overlay.enable();
        Configuration conf = new GenericOptionsParser(new String[] {"-D", RegexMapper.PATTERN + "=\\w+"}).getConfiguration();
        conf.set("hadoop.tmp.dir", args[0]);
        conf.set("mapreduce.jobtracker.staging.root.dir", args[0]);
        Setup.logIn(conf, System.getProperty("user.name"));
        Job job = Job.getInstance(conf);
        job.setMapperClass(RegexMapper.class);
        job.setCombinerClass(LongSumReducer.class);
        job.setReducerClass(LongSumReducer.class);
        job.setOutputKeyClass(Text.class);
        job.setOutputValueClass(LongWritable.class);
        FileInputFormat.addInputPath(job, Disk.pathOf(input));
        FileOutputFormat.setOutputPath(job, Disk.pathOf(new File(args[0], "out")));
        job.waitForCompletion(true);
        for (String name : Arrays.copyOfRange(args, 1, args.length)) {
            Class.forName(name, false, Training.class.getClassLoader());
        }
        System.exit(0);
    }
}

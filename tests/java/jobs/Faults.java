package jobs;

import java.io.File;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.Mapper;
import org.apache.hadoop.mapreduce.lib.reduce.IntSumReducer;

/** A word count in which `-D fault=WHAT` strikes where `-D fault.in=WHERE` says, and with `-D once=FILE` only once. */
public final class Faults {
    private Faults() {
    }

    private static final List<long[]> HOARD = new ArrayList<>();

    static Job job(Case given) throws IOException {
        Job job = given.wordCount(1);
        job.setMapperClass(Words.class);
        job.setCombinerClass(Combine.class);
        job.setReducerClass(Sum.class);
        return job;
    }

    static void run(Case given) throws Exception {
        given.run(job(given));
    }

    static void strike(String where, Configuration conf) throws IOException {
        if (!where.equals(conf.get("fault.in")) || conf.get("once") != null && !new File(conf.get("once")).createNewFile()) {
            return;
        }
        switch (conf.get("fault")) {
            case "exit":
                System.exit(0);
                break;
            case "kill":
                new ProcessBuilder("sh", "-c", "kill -9 $PPID").start();
                sleep();
                break;
            case "heap":
                while (HOARD.add(new long[1000])) {
                    continue;
                }
                break;
            case "hang":
                new File(conf.get("started")).createNewFile();
                sleep();
                break;
            case "class":
                throw new NoClassDefFoundError("com/example/Missing");
            default:
                Integer.parseInt("seven");
        }
    }

    private static void sleep() {
        while (true) {
            java.util.concurrent.locks.LockSupport.park();
        }
    }

    public static class Words extends Mapper<LongWritable, Text, Text, IntWritable> {
        @Override
        protected void map(LongWritable key, Text value, Context context) throws IOException, InterruptedException {
            if (value.find("poison") >= 0) {
                strike("map", context.getConfiguration());
            }
            for (String word : value.toString().split(" ")) {
                context.write(new Text(word), new IntWritable(1));
            }
        }
    }

    public static class Combine extends IntSumReducer<Text> {
        @Override
        protected void cleanup(Context context) throws IOException {
            strike("combine", context.getConfiguration());
        }
    }

    public static class Sum extends IntSumReducer<Text> {
        @Override
        public void reduce(Text key, Iterable<IntWritable> values, Context context)
                throws IOException, InterruptedException {
            super.reduce(key, values, context);
            if (key.toString().equals("poison")) {
                strike("reduce", context.getConfiguration());
            }
        }
    }
}

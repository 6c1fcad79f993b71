package jobs;

import java.io.DataInput;
import java.io.DataOutput;
import java.io.IOException;
import java.util.StringTokenizer;
import org.apache.hadoop.conf.Configured;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.NullWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.io.WritableComparable;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.Mapper;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormat;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;
import org.apache.hadoop.mapreduce.lib.reduce.IntSumReducer;
import org.apache.hadoop.util.Tool;
import org.apache.hadoop.util.ToolRunner;

/** The benchmark's jobs, written as a user would: `Bench [GENERIC OPTIONS] KIND TIMES IN OUT`. */
public final class Bench extends Configured implements Tool {
    public static void main(String[] args) throws Exception {
        System.exit(ToolRunner.run(new Bench(), args));
    }

    @Override
    public int run(String[] args) throws Exception {
        Path out = new Path(args[3]);
        for (int round = 0; round < Integer.parseInt(args[1]); round++) {
            out.getFileSystem(getConf()).delete(out, true);
            Job job = Job.getInstance(getConf(), args[0]);
            job.setJarByClass(Bench.class);
            if (args[0].equals("wordcount")) {
                job.setMapperClass(Words.class);
                job.setCombinerClass(IntSumReducer.class);
                job.setReducerClass(IntSumReducer.class);
                job.setOutputValueClass(IntWritable.class);
            } else {
                job.setMapperClass(args[0].equals("sort") ? Lines.class : Pairs.class);
                job.setOutputValueClass(NullWritable.class);
            }
            job.setOutputKeyClass(args[0].equals("comparator") ? Pair.class : Text.class);
            FileInputFormat.addInputPath(job, new Path(args[2]));
            FileOutputFormat.setOutputPath(job, out);
            if (!job.waitForCompletion(true)) {
                return 1;
            }
        }
        return 0;
    }

    public static class Words extends Mapper<LongWritable, Text, Text, IntWritable> {
        private final Text word = new Text();
        private final IntWritable one = new IntWritable(1);

        @Override
        protected void map(LongWritable key, Text value, Context context) throws IOException, InterruptedException {
            for (StringTokenizer words = new StringTokenizer(value.toString()); words.hasMoreTokens();) {
                word.set(words.nextToken());
                context.write(word, one);
            }
        }
    }

    public static class Lines extends Mapper<LongWritable, Text, Text, NullWritable> {
        @Override
        protected void map(LongWritable key, Text value, Context context) throws IOException, InterruptedException {
            context.write(value, NullWritable.get());
        }
    }

    public static class Pairs extends Mapper<LongWritable, Text, Pair, NullWritable> {
        private final Pair pair = new Pair();

        @Override
        protected void map(LongWritable key, Text value, Context context) throws IOException, InterruptedException {
            String line = value.toString();
            pair.first = line.substring(0, 2);
            pair.second = line.substring(2);
            context.write(pair, NullWritable.get());
        }
    }

    /** It has no raw comparator, so each comparison reads both keys. */
    public static class Pair implements WritableComparable<Pair> {
        private String first;
        private String second;

        @Override
        public void write(DataOutput out) throws IOException {
            out.writeUTF(first);
            out.writeUTF(second);
        }

        @Override
        public void readFields(DataInput in) throws IOException {
            first = in.readUTF();
            second = in.readUTF();
        }

        @Override
        public int compareTo(Pair other) {
            return first.equals(other.first) ? other.second.compareTo(second) : first.compareTo(other.first);
        }

        @Override
        public String toString() {
            return first + second;
        }
    }
}

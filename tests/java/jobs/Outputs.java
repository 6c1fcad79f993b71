package jobs;

import java.io.IOException;
import java.util.Set;
import java.util.TreeSet;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.SequenceFile;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.io.compress.GzipCodec;
import org.apache.hadoop.io.compress.SnappyCodec;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.JobContext;
import org.apache.hadoop.mapreduce.JobStatus;
import org.apache.hadoop.mapreduce.Mapper;
import org.apache.hadoop.mapreduce.OutputCommitter;
import org.apache.hadoop.mapreduce.Reducer;
import org.apache.hadoop.mapreduce.TaskAttemptContext;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormat;
import org.apache.hadoop.mapreduce.lib.input.KeyValueTextInputFormat;
import org.apache.hadoop.mapreduce.lib.input.SequenceFileInputFormat;
import org.apache.hadoop.mapreduce.lib.output.FileOutputCommitter;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;
import org.apache.hadoop.mapreduce.lib.output.LazyOutputFormat;
import org.apache.hadoop.mapreduce.lib.output.MapFileOutputFormat;
import org.apache.hadoop.mapreduce.lib.output.MultipleOutputs;
import org.apache.hadoop.mapreduce.lib.output.NullOutputFormat;
import org.apache.hadoop.mapreduce.lib.output.SequenceFileOutputFormat;
import org.apache.hadoop.mapreduce.lib.output.TextOutputFormat;

/** Output formats and committers. */
public final class Outputs {
    private Outputs() {
    }

    static void named(Case given) throws Exception {
        Job job = given.over("sales", Text.class, Text.class, 2);
        job.setInputFormatClass(KeyValueTextInputFormat.class);
        job.setMapperClass(SetAside.class);
        job.setReducerClass(ByShop.class);
        MultipleOutputs.addNamedOutput(job, "losses", TextOutputFormat.class, Text.class, Text.class);
        LazyOutputFormat.setOutputFormatClass(job, TextOutputFormat.class);
        given.run(job);
    }

    public static class SetAside extends Mapper<Text, Text, Text, Text> {
        private MultipleOutputs<Text, Text> outputs;

        @Override
        protected void setup(Context context) throws IOException, InterruptedException {
            outputs = new MultipleOutputs<>(context);
        }

        @Override
        protected void cleanup(Context context) throws IOException, InterruptedException {
            outputs.close();
        }

        @Override
        protected void map(Text key, Text value, Context context) throws IOException, InterruptedException {
            if (value.charAt(0) == '-') {
                outputs.write("losses", key, value);
            } else {
                context.write(key, value);
            }
        }
    }

    public static class ByShop extends Reducer<Text, Text, Text, Text> {
        @Override
        protected void reduce(Text key, Iterable<Text> values, Context context)
                throws IOException, InterruptedException {
            MultipleOutputs<Text, Text> outputs = new MultipleOutputs<>(context);
            outputs.write(key, new Text("below"), "shop=" + key + "/part");
            outputs.write(key, new Text("by its whole path"), FileOutputFormat.getOutputPath(context) + "/whole/" + key);
            outputs.close();
            Case.write(context.getConfiguration(), new Path(FileOutputFormat.getWorkOutputPath(context), key + ".txt"), "side");
        }
    }

    static void compressed(Case given) throws Exception {
        Job first = given.wordCount(2);
        Path between = new Path(given.out, "between");
        first.setOutputFormatClass(SequenceFileOutputFormat.class);
        SequenceFileOutputFormat.setOutputCompressionType(first, SequenceFile.CompressionType.BLOCK);
        FileOutputFormat.setOutputCompressorClass(first, SnappyCodec.class);
        FileOutputFormat.setOutputPath(first, between);
        given.run(first);
        Job second = given.bare(Text.class, IntWritable.class, 1);
        second.setInputFormatClass(SequenceFileInputFormat.class);
        FileInputFormat.addInputPath(second, between);
        FileOutputFormat.setOutputCompressorClass(second, GzipCodec.class);
        FileOutputFormat.setOutputPath(second, new Path(given.out, "last"));
        given.run(second);
        between.getFileSystem(given.conf).delete(between, true);
    }

    static void mapFile(Case given) throws Exception {
        Job job = given.wordCount(2);
        job.setOutputFormatClass(MapFileOutputFormat.class);
        given.run(job);
        given.say(MapFileOutputFormat.getEntry(MapFileOutputFormat.getReaders(given.out, withoutMark(given)),
            new org.apache.hadoop.mapreduce.lib.partition.HashPartitioner<>(), new Text("w1"), new IntWritable()));
        given.out.getFileSystem(given.conf).delete(given.out, true);
    }

    private static Configuration withoutMark(Case given) throws IOException {
        given.out.getFileSystem(given.conf).delete(new Path(given.out, "_SUCCESS"), false);
        return given.conf;
    }

    static void ownCommitter(Case given) throws Exception {
        Job job = given.wordCount(2);
        job.setOutputFormatClass(Indexed.class);
        given.run(job);
    }

    public static class Indexed extends TextOutputFormat<Text, IntWritable> {
        @Override
        public synchronized OutputCommitter getOutputCommitter(TaskAttemptContext task) throws IOException {
            Path out = getOutputPath(task);
            return new FileOutputCommitter(out, task) {
                @Override
                public void setupJob(JobContext job) throws IOException {
                    super.setupJob(job);
                    Case.write(job.getConfiguration(), new Path(out, "_begun"), job.getJobName());
                }

                @Override
                public void commitJob(JobContext job) throws IOException {
                    super.commitJob(job);
                    Faults.strike("commit", job.getConfiguration());
                    FileSystem fs = out.getFileSystem(job.getConfiguration());
                    Set<String> index = new TreeSet<>();
                    for (FileStatus file : fs.listStatus(out)) {
                        index.add(file.getPath().getName() + " " + Case.lines(fs.open(file.getPath())).size());
                    }
                    fs.rename(new Path(out, "part-r-00000"), new Path(out, "first.txt"));
                    Case.write(job.getConfiguration(), new Path(out, "_index"), index.toString());
                }

                @Override
                public void abortJob(JobContext job, JobStatus.State state) throws IOException {
                    super.abortJob(job, state);
                    Case.write(job.getConfiguration(), out.suffix(".aborted"), state.name());
                }
            };
        }
    }

    static void intoOldOutput(Case given) throws Exception {
        for (String base : new String[] {"first", "second", "first"}) {
            given.conf.set("mapreduce.output.basename", base);
            Job job = given.wordCount(1);
            job.setOutputFormatClass(IntoAnyFolder.class);
            given.run(job);
        }
    }

    public static class IntoAnyFolder extends TextOutputFormat<Text, IntWritable> {
        @Override
        public void checkOutputSpecs(JobContext job) {
        }
    }

    static void unmarked(Case given) throws Exception {
        given.conf.setBoolean("mapreduce.fileoutputcommitter.marksuccessfuljobs", false);
        given.run(given.wordCount(1));
    }

    static void noOutput(Case given) throws Exception {
        Job job = given.over("sales", Text.class, Text.class, 0);
        job.getConfiguration().unset(FileOutputFormat.OUTDIR);
        job.setOutputFormatClass(NullOutputFormat.class);
        job.setMapperClass(Count.class);
        given.run(job);
        given.say(job.getCounters().findCounter(Sign.LOSS).getValue());
        job.getCounters().getGroup("shops").forEach(counter -> given.say(counter.getName() + "=" + counter.getValue()));
    }

    enum Sign { GAIN, LOSS }

    public static class Count extends Mapper<LongWritable, Text, Text, Text> {
        @Override
        protected void map(LongWritable key, Text value, Context context) throws IOException, InterruptedException {
            context.getCounter(value.find("-") < 0 ? Sign.GAIN : Sign.LOSS).increment(1);
            context.getCounter("shops", value.toString().split("\t")[0]).increment(1);
        }
    }
}

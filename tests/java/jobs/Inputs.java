package jobs;

import java.io.DataInput;
import java.io.DataOutput;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.TreeSet;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.NullWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.io.Writable;
import org.apache.hadoop.mapreduce.InputFormat;
import org.apache.hadoop.mapreduce.InputSplit;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.JobContext;
import org.apache.hadoop.mapreduce.Mapper;
import org.apache.hadoop.mapreduce.RecordReader;
import org.apache.hadoop.mapreduce.Reducer;
import org.apache.hadoop.mapreduce.TaskAttemptContext;
import org.apache.hadoop.mapreduce.lib.chain.ChainMapper;
import org.apache.hadoop.mapreduce.lib.chain.ChainReducer;
import org.apache.hadoop.mapreduce.lib.input.CombineTextInputFormat;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormat;
import org.apache.hadoop.mapreduce.lib.input.FileSplit;
import org.apache.hadoop.mapreduce.lib.input.KeyValueTextInputFormat;
import org.apache.hadoop.mapreduce.lib.input.MultipleInputs;
import org.apache.hadoop.mapreduce.lib.input.TextInputFormat;
import org.apache.hadoop.mapreduce.lib.map.InverseMapper;
import org.apache.hadoop.mapreduce.lib.map.MultithreadedMapper;
import org.apache.hadoop.mapreduce.lib.map.TokenCounterMapper;
import org.apache.hadoop.mapreduce.lib.reduce.IntSumReducer;

/** Input formats and chains. */
public final class Inputs {
    private Inputs() {
    }

    static void mapOnly(Case given) throws Exception {
        given.conf.setInt(FileInputFormat.SPLIT_MAXSIZE, 40_000);
        Job job = given.over("text", Text.class, LongWritable.class, 0);
        job.setMapperClass(WithName.class);
        given.run(job);
    }

    public static class WithName extends Mapper<LongWritable, Text, Text, LongWritable> {
        @Override
        protected void map(LongWritable key, Text value, Context context) throws IOException, InterruptedException {
            context.write(new Text(((FileSplit) context.getInputSplit()).getPath().getName()), key);
        }
    }

    static void join(Case given) throws Exception {
        Job job = given.bare(Text.class, Text.class, 2);
        MultipleInputs.addInputPath(job, new Path(given.in, "sales"), KeyValueTextInputFormat.class, Mapper.class);
        MultipleInputs.addInputPath(job, new Path(given.in, "shops.txt"), TextInputFormat.class, Shops.class);
        job.setReducerClass(Joined.class);
        given.run(job);
    }

    public static class Shops extends Mapper<LongWritable, Text, Text, Text> {
        @Override
        protected void map(LongWritable key, Text value, Context context) throws IOException, InterruptedException {
            context.write(new Text(value.toString().split(",")[0]), new Text("in " + value.toString().split(",")[1]));
        }
    }

    public static class Joined extends Reducer<Text, Text, Text, Text> {
        @Override
        protected void reduce(Text key, Iterable<Text> values, Context context)
                throws IOException, InterruptedException {
            Set<String> all = new TreeSet<>();
            values.forEach(value -> all.add(value.toString()));
            context.write(key, new Text(all.toString()));
        }
    }

    static void combined(Case given) throws Exception {
        Job job = given.wordCount(1);
        job.setInputFormatClass(CombineTextInputFormat.class);
        given.run(job);
    }

    static void nothing(Case given) throws Exception {
        Job job = given.wordCount(2);
        FileInputFormat.setInputPaths(job, new Path(given.in, "empty"));
        given.run(job);
    }

    static void ownFormat(Case given) throws Exception {
        Job job = given.bare(IntWritable.class, NullWritable.class, 0);
        job.setInputFormatClass(Ranges.class);
        given.run(job);
    }

    public static class Range extends InputSplit implements Writable {
        private int start;

        @Override
        public long getLength() {
            return start;
        }

        @Override
        public String[] getLocations() {
            return new String[0];
        }

        @Override
        public void write(DataOutput out) throws IOException {
            out.writeInt(start);
        }

        @Override
        public void readFields(DataInput in) throws IOException {
            start = in.readInt();
        }
    }

    public static class Ranges extends InputFormat<IntWritable, NullWritable> {
        @Override
        public List<InputSplit> getSplits(JobContext context) {
            List<InputSplit> splits = new ArrayList<>();
            for (int start = 0; start < 30; start += 10) {
                Range range = new Range();
                range.start = start;
                splits.add(range);
            }
            return splits;
        }

        @Override
        public RecordReader<IntWritable, NullWritable> createRecordReader(InputSplit split, TaskAttemptContext unused) {
            return new RecordReader<IntWritable, NullWritable>() {
                private int read;

                @Override
                public void initialize(InputSplit same, TaskAttemptContext context) {
                }

                @Override
                public boolean nextKeyValue() {
                    return read++ < 10;
                }

                @Override
                public IntWritable getCurrentKey() {
                    return new IntWritable(((Range) split).start + read);
                }

                @Override
                public NullWritable getCurrentValue() {
                    return NullWritable.get();
                }

                @Override
                public float getProgress() {
                    return read / 10f;
                }

                @Override
                public void close() {
                }
            };
        }
    }

    static void chain(Case given) throws Exception {
        Job job = given.over("text", IntWritable.class, Text.class, 1);
        Configuration none = new Configuration(false);
        ChainMapper.addMapper(job, TokenCounterMapper.class, Object.class, Text.class, Text.class, IntWritable.class, none);
        ChainMapper.addMapper(job, Initial.class, Text.class, IntWritable.class, Text.class, IntWritable.class, none);
        ChainReducer.setReducer(job, IntSumReducer.class, Text.class, IntWritable.class, Text.class, IntWritable.class, none);
        ChainReducer.addMapper(job, InverseMapper.class, Text.class, IntWritable.class, IntWritable.class, Text.class, none);
        given.run(job);
        given.say("uber " + job.isUber());
    }

    public static class Initial extends Mapper<Text, IntWritable, Text, IntWritable> {
        @Override
        protected void map(Text key, IntWritable value, Context context) throws IOException, InterruptedException {
            context.write(new Text(key.toString().substring(0, 1)), value);
        }
    }

    static void threads(Case given) throws Exception {
        Job job = given.wordCount(1);
        job.setMapperClass(MultithreadedMapper.class);
        MultithreadedMapper.setMapperClass(job, Words.class);
        given.run(job);
    }

    public static class Words extends Mapper<LongWritable, Text, Text, IntWritable> {
        @Override
        protected void map(LongWritable key, Text value, Context context) throws IOException, InterruptedException {
            for (String word : value.toString().split(" ")) {
                context.write(new Text(word), new IntWritable(1));
            }
        }
    }
}

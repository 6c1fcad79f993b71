package jobs;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.TaskCounter;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormat;
import org.apache.hadoop.mapreduce.lib.map.TokenCounterMapper;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;
import org.apache.hadoop.mapreduce.lib.reduce.IntSumReducer;

/** What a job is given. What it prints is compared too. */
final class Case {
    final Configuration conf;
    final String name;
    final Path in;
    final Path out;
    boolean hasFailed;

    Case(Configuration conf, String name, Path in, Path out) {
        this.conf = conf;
        this.name = name;
        this.in = in;
        this.out = out;
    }

    /** With no input. */
    Job bare(Class<?> key, Class<?> value, int reduces) throws IOException {
        Job job = Job.getInstance(conf, name);
        job.setJarByClass(Case.class);
        job.setOutputKeyClass(key);
        job.setOutputValueClass(value);
        job.setNumReduceTasks(reduces);
        FileOutputFormat.setOutputPath(job, out);
        return job;
    }

    Job over(String input, Class<?> key, Class<?> value, int reduces) throws IOException {
        Job job = bare(key, value, reduces);
        FileInputFormat.addInputPath(job, new Path(in, input));
        return job;
    }

    Job wordCount(int reduces) throws IOException {
        Job job = over("text", Text.class, IntWritable.class, reduces);
        job.setMapperClass(TokenCounterMapper.class);
        job.setReducerClass(IntSumReducer.class);
        return job;
    }

    void run(Job job) throws Exception {
        hasFailed |= !job.waitForCompletion(true);
        if (hasFailed) {
            return;
        }
        for (TaskCounter counter : Arrays.asList(TaskCounter.MAP_INPUT_RECORDS, TaskCounter.MAP_OUTPUT_RECORDS,
                TaskCounter.MAP_OUTPUT_BYTES, TaskCounter.REDUCE_INPUT_GROUPS, TaskCounter.REDUCE_OUTPUT_RECORDS)) {
            say(counter + " " + job.getCounters().findCounter(counter).getValue());
        }
    }

    void say(Object what) {
        System.out.println(name + ": " + what);
    }

    static List<String> lines(InputStream stream) throws IOException {
        try (BufferedReader reader = new BufferedReader(new InputStreamReader(stream, StandardCharsets.UTF_8))) {
            List<String> lines = new ArrayList<>();
            reader.lines().forEach(lines::add);
            return lines;
        }
    }

    static void write(Configuration conf, Path path, String text) throws IOException {
        try (FSDataOutputStream file = path.getFileSystem(conf).create(path)) {
            file.write(text.getBytes(StandardCharsets.UTF_8));
        }
    }
}

package jobs;

import java.io.File;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Cluster;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.Mapper;
import org.apache.hadoop.mapreduce.TaskCompletionEvent;
import org.apache.hadoop.mapreduce.TaskType;
import org.apache.hadoop.mapreduce.lib.input.NLineInputFormat;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;

/** What a driver does besides waiting for one job. */
public final class Drivers {
    private Drivers() {
    }

    static void atOnce(Case given) throws Exception {
        List<Job> jobs = new ArrayList<>();
        for (String name : new String[] {"a", "b", "c"}) {
            Job job = given.wordCount(1);
            FileOutputFormat.setOutputPath(job, new Path(given.out, name));
            job.submit();
            jobs.add(job);
        }
        for (Job job : jobs) {
            given.say(job.waitForCompletion(false) + " " + job.getJobState() + " " + job.mapProgress());
        }
    }

    /** The rest are only for mr. */
    static void kill(Case given) throws Exception {
        Job job = Faults.job(given);
        job.submit();
        while (!new File(given.conf.get("started")).exists()) {
            Thread.sleep(10);
        }
        job.killJob();
        given.say(job.getJobState() + " " + job.getJobID());
    }

    static void leave(Case given) throws Exception {
        Job job = given.wordCount(1);
        job.submit();
        given.say(job.getJobID());
    }

    static void details(Case given) throws Exception {
        Job job = Faults.job(given);
        given.say(job.waitForCompletion(false) + " " + job.getStatus().getFailureInfo());
        for (TaskCompletionEvent event : job.getTaskCompletionEvents(0, 10)) {
            given.say(event.getStatus() + " " + Arrays.toString(job.getTaskDiagnostics(event.getTaskAttemptId())));
        }
        given.say(job.getTaskReports(TaskType.MAP).length + " maps, uber " + job.isUber());
        given.say(new Cluster(given.conf).getJob(job.getJobID()).getJobName());
    }

    static void statics(Case given) throws Exception {
        given.conf.setInt("mapreduce.local.map.tasks.maximum", 1);
        for (String name : new String[] {"a", "b"}) {
            Job job = given.over("shops.txt", Text.class, IntWritable.class, 1);
            job.setInputFormatClass(NLineInputFormat.class);
            job.setMapperClass(Remember.class);
            FileOutputFormat.setOutputPath(job, new Path(given.out, name));
            given.run(job);
        }
    }

    public static class Remember extends Mapper<LongWritable, Text, Text, IntWritable> {
        private static int calls;

        @Override
        protected void map(LongWritable key, Text value, Context context) throws IOException, InterruptedException {
            context.write(new Text(new File("/proc/self").getCanonicalFile().getName()), new IntWritable(++calls));
        }
    }
}

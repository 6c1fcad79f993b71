package jobs;

import java.io.IOException;
import java.util.Iterator;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapred.FileInputFormat;
import org.apache.hadoop.mapred.FileOutputFormat;
import org.apache.hadoop.mapred.JobClient;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapred.KeyValueTextInputFormat;
import org.apache.hadoop.mapred.MapReduceBase;
import org.apache.hadoop.mapred.OutputCollector;
import org.apache.hadoop.mapred.Partitioner;
import org.apache.hadoop.mapred.Reporter;
import org.apache.hadoop.mapred.RunningJob;
import org.apache.hadoop.mapred.lib.ChainMapper;
import org.apache.hadoop.mapred.lib.ChainReducer;
import org.apache.hadoop.mapred.lib.LongSumReducer;
import org.apache.hadoop.mapred.lib.MultipleTextOutputFormat;
import org.apache.hadoop.mapred.lib.TokenCountMapper;

/** The `mapred` API. */
public final class OldApi {
    private OldApi() {
    }

    private static JobConf over(Case given, String input) {
        JobConf conf = new JobConf(given.conf, OldApi.class);
        FileInputFormat.setInputPaths(conf, new Path(given.in, input));
        FileOutputFormat.setOutputPath(conf, given.out);
        conf.setOutputKeyClass(Text.class);
        conf.setOutputValueClass(LongWritable.class);
        return conf;
    }

    static void wordCount(Case given) throws Exception {
        JobConf conf = over(given, "text");
        conf.setMapperClass(TokenCountMapper.class);
        conf.setCombinerClass(LongSumReducer.class);
        conf.setReducerClass(Sum.class);
        conf.setPartitionerClass(ByLength.class);
        conf.setNumReduceTasks(2);
        RunningJob job = JobClient.runJob(conf);
        given.say(job.isSuccessful() + " " + job.getCounters().findCounter("words", "distinct").getValue());
    }

    public static class Sum extends LongSumReducer<Text> {
        private JobConf conf;

        @Override
        public void configure(JobConf given) {
            conf = given;
        }

        @Override
        public void reduce(Text key, Iterator<LongWritable> values, OutputCollector<Text, LongWritable> out,
                Reporter reporter) throws IOException {
            if (key.toString().equals("poison")) {
                Faults.strike("reduce", conf);
            }
            reporter.incrCounter("words", "distinct", 1);
            super.reduce(key, values, out, reporter);
        }
    }

    public static class ByLength extends MapReduceBase implements Partitioner<Text, LongWritable> {
        @Override
        public int getPartition(Text key, LongWritable value, int partitions) {
            return key.getLength() % partitions;
        }
    }

    static void fileForEachKey(Case given) throws Exception {
        JobConf conf = over(given, "sales");
        conf.setInputFormat(KeyValueTextInputFormat.class);
        conf.setOutputFormat(ByKey.class);
        conf.setNumReduceTasks(0);
        JobClient.runJob(conf);
    }

    public static class ByKey extends MultipleTextOutputFormat<Text, Text> {
        @Override
        protected String generateFileNameForKeyValue(Text key, Text value, String name) {
            return key + "/" + name;
        }
    }

    static void chain(Case given) throws Exception {
        JobConf conf = over(given, "text");
        ChainMapper.addMapper(conf, Words.class, LongWritable.class, Text.class, Text.class, LongWritable.class, true, null);
        ChainReducer.setReducer(conf, Sum.class, Text.class, LongWritable.class, Text.class, LongWritable.class, true, null);
        JobClient.runJob(conf);
        given.say(new JobClient(conf).getClusterStatus().getTaskTrackers() > 0);
    }

    public static class Words extends TokenCountMapper<LongWritable> {
    }
}

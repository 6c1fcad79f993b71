package mr;

import java.io.IOException;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapred.TaskAttemptContextImpl;
import org.apache.hadoop.mapred.TaskAttemptID;
import org.apache.hadoop.mapreduce.OutputCommitter;
import org.apache.hadoop.mapreduce.TaskAttemptContext;
import org.apache.hadoop.util.ReflectionUtils;

/** Finding a job's committer, in either API. */
public final class Committers {
    private Committers() {
    }

    public static OutputCommitter of(JobConf conf, TaskAttemptID attempt)
            throws IOException, InterruptedException, ClassNotFoundException {
        if (!(conf.getNumReduceTasks() == 0 ? conf.getUseNewMapper() : conf.getUseNewReducer())) {
            return conf.getOutputCommitter();
        }
        TaskAttemptContext context = new TaskAttemptContextImpl(conf, attempt);
        return ReflectionUtils.newInstance(context.getOutputFormatClass(), conf).getOutputCommitter(context);
    }
}

package mr.task;

import java.io.IOException;
import org.apache.hadoop.mapred.Counters;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapred.RawKeyValueIterator;
import org.apache.hadoop.mapred.ShuffleConsumerPlugin;
import org.apache.hadoop.mapreduce.TaskCounter;

/** A reduce's input. The slot has fetched all of it by now. */
public final class Shuffle<K, V> implements ShuffleConsumerPlugin<K, V> {
    private Context<K, V> context;

    @Override
    public void init(Context<K, V> given) {
        context = given;
    }

    @Override
    public RawKeyValueIterator run() throws IOException {
        JobConf conf = context.getJobConf();
        context.getCopyPhase().complete();
        Counters.Counter groups = context.getReporter().getCounter(TaskCounter.REDUCE_INPUT_GROUPS);
        return Merge.open(conf.getOutputKeyComparator()).forReduce(conf.getUseNewReducer() ? null : groups);
    }

    @Override
    public void close() {
    }
}

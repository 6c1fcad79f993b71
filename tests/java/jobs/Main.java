package jobs;

import java.util.Arrays;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.conf.Configured;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.util.Tool;
import org.apache.hadoop.util.ToolRunner;

/** `Main [GENERIC OPTIONS] IN OUT CLASS.METHOD...` runs each job into a folder of its name below OUT. */
public final class Main extends Configured implements Tool {
    public static void main(String[] args) throws Exception {
        System.exit(ToolRunner.run(new Main(), args));
    }

    @Override
    public int run(String[] args) throws Exception {
        for (String name : Arrays.copyOfRange(args, 2, args.length)) {
            String[] words = name.split("\\.");
            Case job = new Case(new Configuration(getConf()), name, new Path(args[0]), new Path(args[1], name));
            Class.forName("jobs." + words[0]).getDeclaredMethod(words[1], Case.class).invoke(null, job);
            if (job.hasFailed) {
                return 1;
            }
        }
        return 0;
    }
}

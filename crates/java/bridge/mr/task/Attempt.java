package mr.task;

import java.io.File;
import java.io.IOException;
import java.net.URI;
import java.net.URL;
import java.net.URLClassLoader;
import java.util.Collections;
import java.util.List;
import mr.Committers;
import mr.CounterNames;
import mr.Json;
import mr.Setup;
import mr.fs.Disk;
import mr.fs.Overlay;
import mr.fs.Served;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapred.JobContextImpl;
import org.apache.hadoop.mapred.MapTask;
import org.apache.hadoop.mapred.ReduceTask;
import org.apache.hadoop.mapred.Task;
import org.apache.hadoop.mapred.TaskAttemptContextImpl;
import org.apache.hadoop.mapred.TaskAttemptID;
import org.apache.hadoop.mapreduce.Counters;
import org.apache.hadoop.mapreduce.JobStatus;
import org.apache.hadoop.mapreduce.OutputCommitter;
import org.apache.hadoop.mapreduce.TaskCounter;
import org.apache.hadoop.mapreduce.split.JobSplit;

/** One of Hadoop's own tasks, or one step of the job's committer, under a class loader of its own. */
final class Attempt {
    private final Json start;
    private final String kind;
    private final Umbilical umbilical = new Umbilical();
    private ShippedJob job;
    private JobConf conf;
    private TaskAttemptID id;
    private Task task;
    private boolean hasNativeCode;

    Attempt(Json start) {
        this.start = start;
        kind = start.get("kind").text();
    }

    /** The JVM lets only one class loader have a native library. */
    boolean hasNativeCode() {
        return hasNativeCode;
    }

    /** Gives its counters. */
    List<Object> run() throws Exception {
        job = ShippedJob.in(new File(start.get("files").text()));
        id = TaskAttemptID.forName(start.get("attempt").text());
        URLClassLoader loader = newLoader(Setup.classPath(job.classPath()));
        Thread.currentThread().setContextClassLoader(loader);
        conf = job.enter(loader, new File(start.get("scratch").text()));
        conf.setLong(Collector.BUFFER_BYTES, start.get("sort_bytes").number());
        hideOutput();
        List<Object> counters = Collections.emptyList();
        if (kind.equals("map") || kind.equals("reduce")) {
            runTask();
            counters = CounterNames.ofTask(new Counters(umbilical.counters()));
        } else {
            runCommitter();
        }
        Merge.forget();
        FileSystem.closeAll();
        Thread.currentThread().setContextClassLoader(Attempt.class.getClassLoader());
        loader.close();
        return counters;
    }

    private URLClassLoader newLoader(URL[] urls) {
        return new URLClassLoader(urls, Attempt.class.getClassLoader()) {
            @Override
            protected String findLibrary(String name) {
                hasNativeCode = true;
                return null;
            }
        };
    }

    /** A task writes on this node, and mr stages that. A committer works on what the winners have staged. */
    private void hideOutput() throws IOException {
        String sideFiles = start.get("side_files").text();
        String gathered = start.get("gathered").text();
        if (job.output() == null || sideFiles == null && gathered == null) {
            Overlay.endRedirect();
        } else if (gathered == null) {
            FileSystem disk = new Disk();
            disk.initialize(URI.create("file:///"), conf);
            Path hidden = new Path(null, null, sideFiles);
            disk.mkdirs(hidden);
            Overlay.redirect(job.output(), disk, hidden, job.outputExists());
        } else {
            FileSystem staged = new Served(gathered);
            staged.initialize(URI.create("hidden:///"), conf);
            Path hidden = new Path(null, null, "/" + start.get("gathered_name").text());
            Overlay.redirect(job.output(), staged, hidden, job.outputExists());
        }
    }

    private void runTask() throws Exception {
        int number = id.getTaskID().getId();
        String file = job.file("job.xml").getPath();
        if (kind.equals("map")) {
            long offset = start.get("offset").number();
            task = new MapTask(file, id, number, new JobSplit.TaskSplitIndex(splits().toString(), offset), 1);
        } else {
            task = new ReduceTask(file, id, number, conf.getNumMapTasks(), 1);
        }
        task.localizeConfiguration(conf);
        task.setConf(conf);
        task.run(conf, umbilical.protocol());
        if (!umbilical.isDone()) {
            throw new IOException("the task has returned before its end");
        }
    }

    private Path splits() {
        return Disk.pathOf(job.file("job.split"));
    }

    private void runCommitter() throws Exception {
        conf.set("mapreduce.job.id", id.getJobID().toString());
        OutputCommitter committer = Committers.of(conf, id);
        JobContextImpl context = new JobContextImpl(conf, id.getJobID(), () -> Slot.send(Slot.ALIVE, new byte[0]));
        if (kind.equals("setup")) {
            committer.setupJob(context);
        } else if (kind.equals("commit")) {
            committer.commitJob(context);
        } else {
            committer.abortJob(context, kind.equals("kill") ? JobStatus.State.KILLED : JobStatus.State.FAILED);
        }
    }

    /** Gives the input that it has failed on, or nothing. */
    String abort(Throwable error) {
        String input = "";
        try {
            if (task == null) {
                return input;
            }
            TaskAttemptContextImpl context = new TaskAttemptContextImpl(conf, id);
            boolean hasRecord = !(error instanceof OutOfMemoryError) && Blame.isIn(kind, error);
            if (task.isMapTask()) {
                long records = hasRecord ? Umbilical.count(task, TaskCounter.MAP_INPUT_RECORDS) : 0;
                input = Blame.ofMap(context, splits(), start.get("offset").number(), records);
            } else if (hasRecord) {
                input = Blame.ofReduce(conf, Merge.keyInReduce());
            }
            Committers.of(conf, id).abortTask(context);
        } catch (Throwable second) {
            error.addSuppressed(second);
        }
        return input;
    }
}

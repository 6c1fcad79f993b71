package mr.driver;

import java.io.File;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import mr.CounterNames;
import mr.Json;
import org.apache.hadoop.fs.FileUtil;
import org.apache.hadoop.mapred.TIPStatus;
import org.apache.hadoop.mapreduce.Counters;
import org.apache.hadoop.mapreduce.JobID;
import org.apache.hadoop.mapreduce.JobPriority;
import org.apache.hadoop.mapreduce.JobStatus;
import org.apache.hadoop.mapreduce.TaskAttemptID;
import org.apache.hadoop.mapreduce.TaskCompletionEvent;
import org.apache.hadoop.mapreduce.TaskID;
import org.apache.hadoop.mapreduce.TaskReport;
import org.apache.hadoop.mapreduce.TaskType;

/** A job that mr runs, in the terms of Hadoop's client. A thread follows its reports. */
final class SubmittedJob {
    private final JobID id;
    private final File folder;
    private final int maps;
    private final int reduces;
    private final CountDownLatch accepted = new CountDownLatch(1);
    private final CountDownLatch ended = new CountDownLatch(1);
    private Drive drive;
    private volatile Json report;
    private volatile IOException refusal;
    /** Set only once the output is in its place, which may be after the last report. */
    private volatile JobStatus.State end;
    private volatile String failure = "";

    SubmittedJob(JobID id, File folder, int maps, int reduces) {
        this.id = id;
        this.folder = folder;
        this.maps = maps;
        this.reduces = reduces;
    }

    /** Returns once mr has accepted the job. */
    void start(Map<String, Object> request, boolean isLocal) throws IOException, InterruptedException {
        drive = Drive.take();
        drive.send(request);
        Thread follower = new Thread(this::follow, id.toString());
        // As with Hadoop's own runners, only a local job keeps the driver from exiting.
        follower.setDaemon(!isLocal);
        follower.start();
        accepted.await();
        if (refusal != null) {
            throw refusal;
        }
        // Scripts take the id from this line of YARN's.
        Settings.LOG.info("Submitted application " + id.toString().replace("job_", "application_"));
    }

    private void follow() {
        JobStatus.State state = JobStatus.State.FAILED;
        try {
            report = drive.answer(next -> {
                report = next;
                accepted.countDown();
            });
            state = JobStatus.State.valueOf(report.get("state").text().toUpperCase(Locale.ROOT));
            failure = report.get("diagnostics").text().trim();
        } catch (IOException error) {
            refusal = report == null ? error : null;
            failure = error.getMessage();
        } finally {
            // Hadoop's client prints the cause only if it was asked to be verbose, and then only its first line fits.
            if (state == JobStatus.State.FAILED && refusal == null) {
                Settings.LOG.error(id + " failed: " + failure);
            }
            if (report != null && !report.get("logs").isNull()) {
                Settings.LOG.info("What its tasks printed: " + report.get("logs").text());
            }
            FileUtil.fullyDelete(folder.getParentFile());
            synchronized (this) {
                drive.giveBack();
                end = state;
            }
            accepted.countDown();
            ended.countDown();
        }
    }

    void kill() throws IOException, InterruptedException {
        synchronized (this) {
            if (end == null) {
                drive.send(Json.object("op", "kill"));
            }
        }
        ended.await();
    }

    private JobStatus.State state() {
        boolean isWaiting = report.get("state").text().equals("waiting");
        return end != null ? end : isWaiting ? JobStatus.State.PREP : JobStatus.State.RUNNING;
    }

    private float progress(TaskType type) {
        Json tasks = report.get(type == TaskType.MAP ? "map_tasks" : "reduce_tasks");
        return end == JobStatus.State.SUCCEEDED ? 1 : count(type) == 0 ? 0 : tasks.get("percent").number() / 100f;
    }

    private int count(TaskType type) {
        return type == TaskType.MAP ? maps : type == TaskType.REDUCE ? reduces : 0;
    }

    JobStatus status() {
        JobStatus.State state = state();
        Json now = report;
        String url = now.get("url").isNull() ? "" : now.get("url").text();
        return new JobStatus(id, state == JobStatus.State.PREP ? 0 : 1, progress(TaskType.MAP), progress(TaskType.REDUCE),
                end == null ? 0 : 1, state, JobPriority.NORMAL, now.get("user").text(), now.get("name").text(),
                now.get("queue").text(), new File(folder, "job.xml").toURI().toString(), url,
                "uber".equals(now.get("mode").text())) {
            {
                setStartTime(now.get("submitted_ms").number());
                setFinishTime(now.get("finished_ms").number());
                setFailureInfo(failure.isEmpty() ? "NA" : failure.split("\n")[0]);
            }
        };
    }

    Counters counters() {
        return CounterNames.ofJob(report.get("counters"));
    }

    /** The attempts that mr has told of as failed, and once the job has succeeded, one for each task. */
    TaskCompletionEvent[] events(int from, int limit) {
        boolean hasSucceeded = end == JobStatus.State.SUCCEEDED;
        List<Json> failed = report.get("failed_attempts").items();
        List<TaskCompletionEvent> events = new ArrayList<>();
        int total = failed.size() + (hasSucceeded ? maps + reduces : 0);
        for (int number = from; number < total && events.size() < limit; number++) {
            int task = number - failed.size();
            TaskAttemptID attempt = task < 0 ? TaskAttemptID.forName(failed.get(number).get("attempt").text())
                : lastAttempt(new TaskID(id, task < maps ? TaskType.MAP : TaskType.REDUCE, task < maps ? task : task - maps));
            events.add(new TaskCompletionEvent(number, attempt, attempt.getTaskID().getId(),
                attempt.getTaskType() == TaskType.MAP,
                task < 0 ? TaskCompletionEvent.Status.FAILED : TaskCompletionEvent.Status.SUCCEEDED, ""));
        }
        return events.toArray(new TaskCompletionEvent[0]);
    }

    private TaskAttemptID lastAttempt(TaskID task) {
        return new TaskAttemptID(task, causesOf(task).length);
    }

    private String[] causesOf(TaskID task) {
        return causes(task.toString().replace("task_", "attempt_") + "_\\d+");
    }

    String[] diagnostics(TaskAttemptID attempt) {
        return causes(attempt.toString());
    }

    private String[] causes(String attempts) {
        return report.get("failed_attempts").items().stream().filter(one -> one.get("attempt").text().matches(attempts))
            .map(one -> "Error: " + one.get("cause").text()).toArray(String[]::new);
    }

    /** mr reports on the tasks of a kind together, so each has their progress, and no times or counters of its own. */
    TaskReport[] reports(TaskType type) {
        TaskReport[] reports = new TaskReport[count(type)];
        float progress = progress(type);
        for (int number = 0; number < reports.length; number++) {
            TaskID task = new TaskID(id, type, number);
            String[] causes = causesOf(task);
            TIPStatus state = progress == 1 ? TIPStatus.COMPLETE : end == null ? TIPStatus.RUNNING
                : causes.length > 0 ? TIPStatus.FAILED : TIPStatus.KILLED;
            reports[number] = new TaskReport(org.apache.hadoop.mapred.TaskID.downgrade(task), progress, state.toString(),
                causes, state, 0, 0, new Counters());
        }
        return reports;
    }
}

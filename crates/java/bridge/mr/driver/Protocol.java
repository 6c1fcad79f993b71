package mr.driver;

import java.io.File;
import java.io.IOException;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.Method;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import mr.Json;
import mr.fs.Disk;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.mapreduce.Cluster;
import org.apache.hadoop.mapreduce.ClusterMetrics;
import org.apache.hadoop.mapreduce.JobID;
import org.apache.hadoop.mapreduce.JobStatus;
import org.apache.hadoop.mapreduce.TaskAttemptID;
import org.apache.hadoop.mapreduce.TaskTrackerInfo;
import org.apache.hadoop.mapreduce.TaskType;
import org.apache.hadoop.security.Credentials;
import org.apache.hadoop.security.authorize.AccessControlList;

/** Hadoop's `ClientProtocol`. A proxy fits the interface of every version. It knows only this driver's jobs. */
final class Protocol implements InvocationHandler {
    private static final Map<String, SubmittedJob> JOBS = new ConcurrentHashMap<>();
    private final Configuration conf;
    private boolean isLocal;

    Protocol(Configuration conf) {
        this.conf = conf;
    }

    @Override
    public Object invoke(Object self, Method method, Object[] args) throws Exception {
        if (method.getDeclaringClass() == Object.class) {
            return method.invoke(this, args);
        }
        switch (method.getName()) {
            case "getNewJobID":
                Json reserved = ask("reserve");
                isLocal = reserved.get("is_local").isTrue();
                return JobID.forName(reserved.get("id").text());
            case "submitJob":
                return submit((JobID) args[0], new Path((String) args[1]), (Credentials) args[2]);
            case "getSystemDir":
            case "getStagingAreaDir":
                // Always a new one, since Hadoop refuses an old one whose owner is not the user that it takes us for.
                return Disk.pathOf(Workspace.newPath()).toString();
            case "getFilesystemName":
                return FileSystem.getDefaultUri(conf).toString();
            case "getQueueAdmins":
                return new AccessControlList("*");
            case "getJobTrackerStatus":
                return Cluster.JobTrackerStatus.RUNNING;
            case "getTaskTrackerExpiryInterval":
                return 0L;
            case "getClusterMetrics":
                return metrics(ask("nodes").items());
            case "getActiveTrackers":
                return ask("nodes").items().stream().map(node -> new TaskTrackerInfo(node.get("id").text()))
                    .toArray(TaskTrackerInfo[]::new);
            case "getBlacklistedTrackers":
                return new TaskTrackerInfo[0];
            case "getAllJobs":
                return JOBS.values().stream().map(SubmittedJob::status).toArray(JobStatus[]::new);
            case "getJobStatus":
                return JOBS.containsKey(args[0].toString()) ? job(args[0]).status() : null;
            case "getJobCounters":
                return job(args[0]).counters();
            case "getTaskCompletionEvents":
                return job(args[0]).events((Integer) args[1], (Integer) args[2]);
            case "getTaskReports":
                return job(args[0]).reports((TaskType) args[1]);
            case "getTaskDiagnostics":
                return job(((TaskAttemptID) args[0]).getJobID()).diagnostics((TaskAttemptID) args[0]);
            case "killJob":
                job(args[0]).kill();
                return null;
            default:
                throw new IOException("mr does not offer " + method.getName() + " to a driver");
        }
    }

    private Json ask(String op) throws IOException {
        return Drive.askOnce(Json.object("op", op, "settings", Settings.ofCluster(conf)));
    }

    private JobStatus submit(JobID id, Path staged, Credentials credentials) throws Exception {
        File folder = new File(staged.toUri().getPath());
        Submission submission = new Submission(id, folder, isLocal);
        Map<String, Object> request = submission.request(credentials, Settings.ofCluster(conf));
        SubmittedJob job = new SubmittedJob(id, folder, submission.maps(), submission.reduces());
        job.start(request, isLocal);
        JOBS.put(id.toString(), job);
        return job.status();
    }

    private static SubmittedJob job(Object id) throws IOException {
        SubmittedJob job = JOBS.get(id.toString());
        if (job == null) {
            throw new IOException("this driver has not submitted " + id + "\nhint: `mapred job` knows every job");
        }
        return job;
    }

    private static ClusterMetrics metrics(List<Json> nodes) {
        int slots = (int) nodes.stream().mapToLong(node -> node.get("vcores").number()).sum();
        return new ClusterMetrics(0, 0, 0, 0, 0, 0, slots, slots, JOBS.size(), nodes.size(), 0, 0);
    }
}

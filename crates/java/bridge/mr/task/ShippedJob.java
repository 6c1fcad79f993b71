package mr.task;

import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import mr.Json;
import mr.Setup;
import mr.fs.Disk;
import mr.fs.Mounted;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapred.MROutputFiles;
import org.apache.hadoop.mapreduce.counters.Limits;
import org.apache.hadoop.security.Credentials;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.util.StringUtils;
import org.apache.hadoop.yarn.util.ResourceCalculatorProcessTree;

/** A job as its driver has shipped it. It is read once for all its attempts in this JVM. */
final class ShippedJob {
    private static ShippedJob latest;
    private final File files;
    private final Json description;
    private final JobConf base = new JobConf(false);

    private ShippedJob(File files) throws IOException {
        this.files = files;
        description = Json.parse(Files.readAllBytes(file("tasks.json").toPath()));
        base.addResource(file("job.xml").toURI().toURL());
        base.set("mapreduce.job.map.output.collector.class", Collector.class.getName());
        base.set("mapreduce.job.reduce.shuffle.consumer.plugin.class", Shuffle.class.getName());
        base.set("mapreduce.job.process-tree.class", NoProcessTree.class.getName());
        base.set("mapreduce.task.local.output.class", NoOutputFile.class.getName());
        base.set("fs.hdfs.impl", Mounted.class.getName());
        // Each attempt has an output folder to itself, so its commit may go all the way.
        base.setInt("mapreduce.fileoutputcommitter.algorithm.version", output() == null ? 1 : 2);
        long timeout = base.getLong("mapreduce.task.timeout", 0);
        base.setLong("mapreduce.task.progress-report.interval", timeout > 0 ? Math.min(500, timeout / 4 + 1) : 500);
        base.set("mapreduce.job.working.dir", description.get("working_dir").text());
        for (String kind : new String[] {"files", "archives"}) {
            List<String> paths = new ArrayList<>();
            description.get(kind).items().forEach(name -> paths.add(new File(files, name.text()).getPath()));
            if (!paths.isEmpty()) {
                base.set("mapreduce.job.cache.local." + kind, String.join(",", paths));
            }
        }
        Limits.init(base);
        Setup.logIn(base, base.getUser());
        base.setCredentials(Credentials.readTokenStorageFile(file("credentials"), base));
        UserGroupInformation.getLoginUser().addCredentials(base.getCredentials());
    }

    static ShippedJob in(File files) throws IOException {
        if (latest == null || !latest.files.equals(files)) {
            latest = new ShippedJob(files);
        }
        return latest;
    }

    File file(String name) {
        return new File(files, Setup.JOB_FOLDER + name);
    }

    /** Null unless mr commits it. */
    Path output() {
        return description.get("output").isNull() ? null : new Path(description.get("output").text());
    }

    boolean outputExists() {
        return description.get("output_exists").isTrue();
    }

    List<File> classPath() {
        List<File> entries = new ArrayList<>();
        description.get("class_path").items().forEach(name -> entries.add(files.toPath().resolve(name.text()).toFile()));
        return entries;
    }

    /** Gives an attempt its own settings, and file systems that have seen no other. */
    JobConf enter(ClassLoader loader, File scratch) throws IOException {
        Map<File, File> copies = new HashMap<>();
        description.get("aliases").members().forEach((path, name) -> {
            if (!new File(path).exists()) {
                copies.put(new File(path), new File(files, name.text()));
            }
        });
        Disk.setShipped(copies);
        JobConf conf = new JobConf(base);
        conf.setClassLoader(loader);
        conf.set("mapreduce.cluster.local.dir", StringUtils.escapeString(scratch.getPath()));
        conf.set("mapreduce.job.local.dir", scratch.getPath());
        FileSystem.closeAll();
        FileSystem.clearStatistics();
        Path folder = conf.getWorkingDirectory();
        folder.getFileSystem(conf).setWorkingDirectory(folder);
        return conf;
    }

    /** Spares each task its scans of /proc. */
    public static final class NoProcessTree extends ResourceCalculatorProcessTree {
        public NoProcessTree(String pid) {
            super(pid);
        }

        @Override
        public void updateProcessTree() {
        }

        @Override
        public String getProcessTreeDump() {
            return "";
        }

        @Override
        public boolean checkPidPgrpidForMatch() {
            return true;
        }
    }

    /** A map asks for the size of its output, which mr has, and warns if there is no such file. */
    public static final class NoOutputFile extends MROutputFiles {
        @Override
        public Path getOutputFile() {
            return new Path("file:///dev/null");
        }
    }
}

package mr.driver;

import java.io.DataOutputStream;
import java.io.File;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.file.Files;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.TimeZone;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import mr.Committers;
import mr.Json;
import mr.Splits;
import mr.fs.Disk;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FSDataInputStream;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.mapred.FileInputFormat;
import org.apache.hadoop.mapred.FileOutputFormat;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapred.TaskAttemptID;
import org.apache.hadoop.mapreduce.JobID;
import org.apache.hadoop.mapreduce.TaskType;
import org.apache.hadoop.mapreduce.lib.input.FileSplit;
import org.apache.hadoop.mapreduce.lib.output.FileOutputCommitter;
import org.apache.hadoop.mapreduce.lib.output.NullOutputFormat;
import org.apache.hadoop.mapreduce.split.JobSplit.TaskSplitMetaInfo;
import org.apache.hadoop.mapreduce.split.SplitMetaInfoReader;
import org.apache.hadoop.security.Credentials;

/** From what Hadoop's submitter has written to a request for mr. */
final class Submission {
    /** On any other, the job's committer is left to itself. */
    private static final List<String> SCHEMES = Arrays.asList("file", "hdfs", "cluster", "s3", "s3a");
    private final JobID id;
    private final File folder;
    private final JobConf conf = new JobConf(false);
    private final JobFiles files;

    Submission(JobID id, File folder, boolean isLocal) throws IOException {
        this.id = id;
        this.folder = folder;
        conf.addResource(new File(folder, "job.xml").toURI().toURL());
        files = new JobFiles(conf, isLocal);
    }

    int maps() {
        return conf.getNumMapTasks();
    }

    int reduces() {
        return conf.getNumReduceTasks();
    }

    Map<String, Object> request(Credentials credentials, Map<String, String> cluster) throws Exception {
        conf.setClassLoader(files.collect(writeSiteFile()));
        Map<String, String> settings = Settings.ofJob(conf, cluster);
        boolean isChain = Stream.of("mapreduce.chain.", "chain.")
            .anyMatch(api -> conf.get(api + "mapper.size") != null || conf.get(api + "reducer.reducer.class") != null);
        settings.put("mr.job.chain", String.valueOf(isChain));
        List<Path> inputs = inputs();
        Path output = output();
        boolean outputExists = output != null && output.getFileSystem(conf).exists(output);
        write("splits.json", Json.bytes(splits(inputs)));
        Map<String, Object> tasks = files.describe();
        tasks.putAll(Json.object("output", output == null ? null : output.toString(), "output_exists", outputExists,
            "working_dir", conf.getWorkingDirectory().toString()));
        write("tasks.json", Json.bytes(tasks));
        try (DataOutputStream out = new DataOutputStream(Files.newOutputStream(shipped("credentials").toPath()))) {
            credentials.writeTokenStorageToStream(out);
        }
        shipped("job.split");
        boolean hasCommitter = outputExists || hasOwnCommitter(output);
        shipWithoutKeys();
        Map<String, Object> job = files.shipments();
        job.putAll(Json.object("id", id.toString(), "output", tasks.get("output"), "joins_output", outputExists,
            "has_committer", hasCommitter, "inputs", inputs.stream().map(Path::toString).collect(Collectors.toList()),
            // So that a job writes the same bytes on any node.
            "options", Arrays.asList("-Duser.language=" + Locale.getDefault().getLanguage(),
                "-Duser.country=" + Locale.getDefault().getCountry(), "-Duser.timezone=" + TimeZone.getDefault().getID())));
        return Json.object("op", "run", "settings", settings, "java", job);
    }

    private File shipped(String name) {
        File file = new File(folder, name);
        files.ship(file, name);
        return file;
    }

    private void write(String name, byte[] content) throws IOException {
        Files.write(shipped(name).toPath(), content);
    }

    private static boolean isS3Key(String key) {
        return key.startsWith("fs.s3a.") && key.matches(".*\\.(access\\.key|secret\\.key|session\\.token)");
    }

    /** They are for mr's own S3 client. */
    private void shipWithoutKeys() throws IOException {
        File file = shipped("job.xml");
        List<String> keys = new ArrayList<>();
        conf.forEach(setting -> keys.add(setting.getKey()));
        keys.removeIf(key -> !isS3Key(key) || conf.getRaw(key).trim().isEmpty());
        keys.forEach(conf::unset);
        if (!keys.isEmpty()) {
            try (OutputStream out = Files.newOutputStream(file.toPath())) {
                conf.writeXml(out);
            }
        }
    }

    /** For a task's own `new Configuration()`. Gives its folder, or null if Hadoop's defaults will do. */
    private File writeSiteFile() throws IOException {
        Configuration site = new Configuration(false);
        for (Map.Entry<String, String> setting : conf) {
            String key = setting.getKey();
            boolean isWanted = key.equals("fs.defaultFS")
                ? !Settings.isFrom(conf, key, "-default.xml") : Settings.isFrom(conf, key, "-site.xml") && !isS3Key(key);
            if (isWanted) {
                site.set(key, setting.getValue());
            }
        }
        if (site.size() == 0) {
            return null;
        }
        File home = Files.createDirectory(new File(folder, "site").toPath()).toFile();
        try (OutputStream out = Files.newOutputStream(new File(home, "core-site.xml").toPath())) {
            site.writeXml(out);
        }
        return home;
    }

    private Path output() throws IOException {
        Path typed = FileOutputFormat.getOutputPath(conf);
        Path output = typed == null ? null : typed.getFileSystem(conf).makeQualified(typed);
        return output != null && SCHEMES.contains(output.toUri().getScheme()) ? output : null;
    }

    /** mr's own commit stands in for Hadoop's usual one. */
    private boolean hasOwnCommitter(Path output) throws Exception {
        TaskAttemptID attempt = new TaskAttemptID(id.getJtIdentifier(), id.getId(), TaskType.MAP, 0, 0);
        JobConf own = new JobConf(conf);
        Object committer = Committers.of(own, attempt);
        Class<?> type = committer.getClass();
        boolean isUsual = type == org.apache.hadoop.mapred.FileOutputCommitter.class || type == FileOutputCommitter.class
            && isBelow(((FileOutputCommitter) committer).getWorkPath(), output);
        if (FileOutputFormat.getOutputPath(conf) == null) {
            return !isUsual && type.getEnclosingClass() != NullOutputFormat.class;
        }
        return !isUsual || output == null || !conf.getBoolean("mapreduce.fileoutputcommitter.marksuccessfuljobs", true);
    }

    private static boolean isBelow(Path work, Path output) {
        return work == null || output != null && work.toString().startsWith(output + "/_temporary/");
    }

    /** Those that exist. A format of the job's own may have no use for them. */
    private List<Path> inputs() throws IOException {
        List<Path> named = new ArrayList<>(Arrays.asList(FileInputFormat.getInputPaths(conf)));
        for (String one : conf.getTrimmedStrings("mapreduce.input.multipleinputs.dir.formats")) {
            if (one.contains(";")) {
                named.add(new Path(one.substring(0, one.indexOf(';'))));
            }
        }
        List<Path> inputs = new ArrayList<>();
        for (Path path : named) {
            try {
                FileSystem fs = path.getFileSystem(conf);
                FileStatus[] found = SCHEMES.contains(fs.getUri().getScheme()) ? fs.globStatus(path) : null;
                if (found != null && found.length > 0) {
                    inputs.add(fs.makeQualified(path));
                }
            } catch (IOException noFile) {
                continue;
            }
        }
        return inputs;
    }

    /** By map number. Hadoop has put the largest first, so `order` is what keeps a key's values in input order. */
    private List<Map<String, Object>> splits(List<Path> inputs) throws IOException {
        Path home = Disk.pathOf(folder);
        FileSystem fs = home.getFileSystem(conf);
        TaskSplitMetaInfo[] all = SplitMetaInfoReader.readSplitMetaInfo(id, fs, conf, home);
        List<Map<String, Object>> splits = new ArrayList<>();
        List<Integer> numbers = new ArrayList<>();
        List<FileSplit> ranges = new ArrayList<>();
        try (FSDataInputStream in = fs.open(new Path(home, "job.split"))) {
            for (TaskSplitMetaInfo split : all) {
                List<String> hosts = new ArrayList<>(Arrays.asList(split.getLocations()));
                // That is where Hadoop says a file lies if it does not know.
                hosts.remove("localhost");
                numbers.add(splits.size());
                splits.add(Json.object("offset", split.getStartOffset(), "len", Math.max(0, split.getInputDataLength()),
                    "hosts", hosts));
                ranges.add(Splits.fileOf(Splits.read(in, split.getStartOffset(), conf)));
            }
        }
        if (ranges.stream().allMatch(range -> range != null && range.getPath() != null)) {
            int[] ranks = ranges.stream().mapToInt(range -> rank(range.getPath(), inputs)).toArray();
            numbers.sort(Comparator.<Integer>comparingInt(number -> ranks[number])
                .thenComparing(number -> ranges.get(number).getPath().toUri().getPath())
                .thenComparingLong(number -> ranges.get(number).getStart()));
        }
        for (int order = 0; order < numbers.size(); order++) {
            splits.get(numbers.get(order)).put("order", order);
        }
        return splits;
    }

    private static int rank(Path file, List<Path> inputs) {
        int direct = inputs.indexOf(file);
        return direct >= 0 ? direct : inputs.indexOf(file.getParent());
    }
}

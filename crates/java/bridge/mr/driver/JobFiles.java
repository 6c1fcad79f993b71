package mr.driver;

import java.io.File;
import java.io.IOException;
import java.io.InputStream;
import java.net.URI;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import mr.Json;
import mr.Setup;
import mr.fs.Disk;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.FileUtil;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.MD5Hash;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.util.StringUtils;

/** What a job ships: its jars, the distributed cache, and the driver's HADOOP_CLASSPATH. */
final class JobFiles {
    private final JobConf conf;
    private final boolean isLocal;
    /** As `mr-client submit` takes them, by the kind of the cache. */
    private final Map<String, List<String>> shipments = new LinkedHashMap<>();
    private final Map<String, Object> description = new LinkedHashMap<>();
    private final Set<String> names = new HashSet<>();
    private final List<String> classPath = new ArrayList<>();
    private final List<String> sharedClassPath = new ArrayList<>();
    /** Paths by which a task may look for a cached file, each with its shipped name. */
    private final Map<String, String> aliases = new LinkedHashMap<>();
    private final List<File> localClassPath = new ArrayList<>();

    JobFiles(JobConf conf, boolean isLocal) {
        this.conf = conf;
        this.isLocal = isLocal;
        shipments.put("files", new ArrayList<>());
        shipments.put("archives", new ArrayList<>());
    }

    String ship(File file, String name) {
        shipments.get("files").add(file + "#" + Setup.JOB_FOLDER + name);
        return Setup.JOB_FOLDER + name;
    }

    /** `site` may be null. Gives a loader that finds the job's classes here. */
    ClassLoader collect(File site) throws IOException {
        if (site != null) {
            classPath.add(ship(site, "site"));
        }
        List<File> jars = jars();
        for (File jar : jars) {
            addToClassPath(jar);
            for (File inner : Workspace.inside(jar)) {
                addToClassPath(inner);
            }
        }
        addCache("files");
        addCache("archives");
        for (File entry : Setup.paths("mr.class.path")) {
            // A folder may be the user's whole home, so as on YARN it stays here.
            if (!jars.contains(entry) && (isLocal || entry.isFile())) {
                String name = isLocal ? entry.getPath() : ship(entry, "libraries/" + names.size() + ".jar");
                names.add(name);
                // Hadoop's own classes look for a JDBC driver and the like beside themselves.
                (jars.isEmpty() || entry.isDirectory() ? classPath : sharedClassPath).add(name);
            }
        }
        return new URLClassLoader(Setup.classPath(localClassPath), Thread.currentThread().getContextClassLoader());
    }

    /** The job's own, and the driver's, as many a job never names its jar. */
    private List<File> jars() throws IOException {
        List<File> jars = Setup.paths("mr.jar");
        if (conf.getJar() != null) {
            Path path = new Path(conf.getJar());
            File own = new File(path.toUri().getPath());
            if (!own.isFile()) {
                own = Workspace.newPath();
                path.getFileSystem(conf).copyToLocalFile(path, Disk.pathOf(own));
            }
            if (jars.isEmpty() || !isSame(jars.get(0), own)) {
                jars.add(0, own);
            }
        }
        return jars;
    }

    private static boolean isSame(File one, File other) throws IOException {
        if (one.length() != other.length()) {
            return false;
        }
        try (InputStream first = Files.newInputStream(one.toPath()); InputStream second = Files.newInputStream(other.toPath())) {
            return MD5Hash.digest(first).equals(MD5Hash.digest(second));
        }
    }

    private void addToClassPath(File entry) {
        localClassPath.add(entry);
        classPath.add(ship(entry, "classes/" + classPath.size() + (entry.isFile() ? ".jar" : "")));
    }

    private void addCache(String kind) throws IOException {
        Set<String> onClassPath = new HashSet<>();
        for (String entry : conf.getTrimmedStrings("mapreduce.job.classpath." + kind)) {
            onClassPath.add(new Path(entry).toUri().getPath());
        }
        List<String> local = new ArrayList<>();
        URI[] uris = StringUtils.stringToURI(conf.getStrings("mapreduce.job.cache." + kind));
        for (URI uri : uris == null ? new URI[0] : uris) {
            Path typed = new Path(uri.getScheme(), uri.getAuthority(), uri.getPath());
            FileSystem fs = typed.getFileSystem(conf);
            List<Path> paths = Arrays.asList(fs.makeQualified(typed));
            if (typed.getName().equals("*")) {
                paths = Arrays.asList(FileUtil.stat2Paths(fs.listStatus(typed.getParent())));
            }
            for (Path path : paths) {
                String name = add(kind, path, uri.getFragment() != null ? uri.getFragment() : path.getName());
                local.add(name);
                if (onClassPath.contains(path.toUri().getPath()) || onClassPath.contains(typed.toUri().getPath())) {
                    classPath.add(name);
                    localClassPath.add(new File(path.toUri().getPath()));
                }
            }
        }
        description.put(kind, local);
    }

    /** Gives its shipped name. As on Hadoop, the first file of a name gets the link. */
    private String add(String kind, Path path, String link) throws IOException {
        boolean isFirst = names.add(link) && !link.contains("#");
        String name = isFirst ? link : Setup.JOB_FOLDER + "cache/" + names.size() + "/" + link.replace('#', '_');
        names.add(name);
        boolean isHere = path.toUri().getScheme().equals("file");
        shipments.get(kind).add((isHere ? path.toUri().getPath() : path.toString()) + "#" + name);
        if (isHere && kind.equals("files")) {
            aliases.put(path.toUri().getPath(), name);
        }
        if (isFirst) {
            aliases.put(new File(link).getAbsolutePath(), name);
        }
        return name;
    }

    /** For the tasks. */
    Map<String, Object> describe() {
        description.putAll(Json.object("class_path", classPath, "aliases", aliases));
        return description;
    }

    /** For mr. */
    Map<String, Object> shipments() {
        return Json.object("files", shipments.get("files"), "archives", shipments.get("archives"),
            "class_path", sharedClassPath);
    }
}

package mr.driver;

import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;
import org.apache.hadoop.fs.FileUtil;
import org.apache.hadoop.util.RunJar;

/** The driver's private folder, for unpacked jars and for what Hadoop's submitter writes. */
final class Workspace {
    /** The jar's own classes are read from the jar, since a large one takes seconds to unpack. */
    private static final Pattern UNPACKED_NAMES = Pattern.compile("(?s)classes/.*|.*(?<!\\.class)");
    private static final Map<File, File> UNPACKED = new HashMap<>();
    private static final File ROOT = new File(System.getProperty("mr.workspace"));
    private static int names;

    private Workspace() {
    }

    /** It does not exist yet. */
    static synchronized File newPath() {
        return new File(ROOT, String.valueOf(names++));
    }

    static synchronized File unpacked(File jar) throws IOException {
        if (!UNPACKED.containsKey(jar)) {
            File folder = Files.createDirectory(newPath().toPath()).toFile();
            RunJar.unJar(jar, folder, UNPACKED_NAMES);
            UNPACKED.put(jar, folder);
        }
        return UNPACKED.get(jar);
    }

    /** The `classes` folder and the jars in `lib` that a job's jar may hold. */
    static List<File> inside(File jar) throws IOException {
        File folder = unpacked(jar);
        File[] libraries = new File(folder, "lib").listFiles(File::isFile);
        List<File> found = new ArrayList<>(Arrays.asList(libraries == null ? new File[0] : libraries));
        found.sort(null);
        if (new File(folder, "classes").isDirectory()) {
            found.add(0, new File(folder, "classes"));
        }
        return found;
    }

    static synchronized void remove() {
        FileUtil.fullyDelete(ROOT);
    }
}

package mr;

import java.io.File;
import java.io.IOException;
import java.net.URL;
import java.util.ArrayList;
import java.util.List;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.security.UserGroupInformation;

/** What the JVMs of a driver and of a task both begin with. */
public final class Setup {
    private Setup() {
    }

    /** Must come before Hadoop adds its own resources, since later ones win. */
    public static void addDefaults() {
        String[] resources = {"mapred-default.xml", "mr-default.xml", "mapred-site.xml"};
        for (String resource : resources) {
            Configuration.addDefaultResource(resource);
        }
    }

    /** Hadoop's own login fails for a user id with no passwd entry. */
    public static void logIn(Configuration conf, String user) {
        UserGroupInformation.setConfiguration(conf);
        UserGroupInformation.setLoginUser(UserGroupInformation.createRemoteUser(user));
    }

    public static List<File> paths(String property) {
        List<File> files = new ArrayList<>();
        for (String path : System.getProperty(property, "").split(File.pathSeparator)) {
            if (!path.isEmpty()) {
                files.add(new File(path).getAbsoluteFile());
            }
        }
        return files;
    }

    /** The user's entries, and then the libraries that a real Hadoop would bring. */
    public static URL[] classPath(List<File> own) throws IOException {
        List<File> files = new ArrayList<>(own);
        files.addAll(paths("mr.libraries"));
        URL[] urls = new URL[files.size()];
        for (int i = 0; i < urls.length; i++) {
            urls[i] = files.get(i).toURI().toURL();
        }
        return urls;
    }

    /** The fix for an error that comes from the JVM or the class path, or nothing. */
    public static String hint(List<Throwable> causes) {
        for (Throwable cause : causes) {
            if (cause instanceof UnsupportedClassVersionError) {
                return "this machine has Java " + System.getProperty("java.specification.version")
                    + "; set JAVA_HOME to a newer one, or compile with javac --release";
            }
            if (cause instanceof ClassNotFoundException || cause instanceof NoClassDefFoundError
                && !String.valueOf(cause.getMessage()).startsWith("Could not initialize")) {
                return "put the jar that has this class in lib/ inside your own, or name it in HADOOP_CLASSPATH";
            }
            if (cause instanceof NoSuchMethodError && String.valueOf(cause.getMessage()).contains("apache.hadoop")) {
                return "the job was compiled against other jars of Hadoop; compile it against `hadoop classpath`, "
                    + "or set MR_HADOOP_JARS to a folder of those jars";
            }
        }
        return "";
    }

    /** The error itself comes first. */
    public static List<Throwable> causes(Throwable error) {
        List<Throwable> causes = new ArrayList<>();
        for (Throwable cause = error; cause != null && !causes.contains(cause); cause = cause.getCause()) {
            causes.add(cause);
        }
        return causes;
    }
}

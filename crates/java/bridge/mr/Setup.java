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
    /** Where a driver ships its own files, apart from those that the user has named. */
    public static final String JOB_FOLDER = ".mr-job/";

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
}

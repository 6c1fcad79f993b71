package mr.driver;

import java.io.File;
import java.io.IOException;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.net.URLClassLoader;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.jar.JarFile;
import java.util.jar.Manifest;
import mr.Errors;
import mr.Setup;
import mr.fs.Mounted;
import mr.fs.Served;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.hdfs.DistributedFileSystem;

/** `hadoop jar`: runs the user's `main`. `mr.jar` names the jar, if there is one. */
public final class Launch {
    private Launch() {
    }

    public static void main(String[] args) throws Throwable {
        Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
            System.err.print("Exception in thread \"main\" ");
            error.printStackTrace();
            String hint = Errors.hint(Errors.causes(error));
            System.err.print(hint.isEmpty() ? "" : "hint: " + hint + "\n");
        });
        Runtime.getRuntime().addShutdownHook(new Thread(Launch::cleanUp));
        List<String> words = new ArrayList<>(Arrays.asList(args));
        List<File> classPath = new ArrayList<>();
        String name = null;
        for (File jar : Setup.paths("mr.jar")) {
            classPath.add(Workspace.unpacked(jar));
            classPath.add(jar);
            classPath.addAll(Workspace.inside(jar));
            name = mainClass(jar);
        }
        ClassLoader loader = new URLClassLoader(Setup.classPath(classPath), Launch.class.getClassLoader());
        Thread.currentThread().setContextClassLoader(loader);
        setUpHadoop();
        Method main = findMain((name == null ? words.remove(0) : name).replace('/', '.'), loader);
        try {
            main.invoke(null, (Object) words.toArray(new String[0]));
        } catch (InvocationTargetException thrown) {
            throw thrown.getCause();
        }
    }

    private static String mainClass(File jar) throws IOException {
        try (JarFile file = new JarFile(jar)) {
            Manifest manifest = file.getManifest();
            return manifest == null ? null : manifest.getMainAttributes().getValue("Main-Class");
        }
    }

    private static void setUpHadoop() {
        Setup.addDefaults();
        Served.serveBy(Drive::askAboutFiles);
        Configuration conf = new Configuration();
        // Where `hdfs:///` cannot mean the store, the driver gets Hadoop's own class, which it may cast to.
        boolean hasHdfs = FileSystem.getDefaultUri(conf).toString().matches("hdfs://[^/].*");
        System.setProperty("mr.hdfs.class", hasHdfs ? DistributedFileSystem.class.getName() : Mounted.class.getName());
        if (!conf.get("hadoop.security.authentication", "simple").trim().equalsIgnoreCase("kerberos")) {
            Setup.logIn(conf, System.getProperty("HADOOP_USER_NAME", System.getProperty("mr.user")));
        }
    }

    private static Method findMain(String name, ClassLoader loader) {
        String cause;
        try {
            Method main = Class.forName(name, true, loader).getMethod("main", String[].class);
            if (!name.startsWith("com.sun.")) {
                // `java` runs a class that is not public, too.
                main.setAccessible(true);
            }
            return main;
        } catch (ClassNotFoundException missing) {
            cause = "java.lang.ClassNotFoundException: " + name + "\nhint: give the class with its package, as in "
                + "com.example.Main; `jar tf` lists a jar's classes, and HADOOP_CLASSPATH adds others";
        } catch (NoSuchMethodException missing) {
            cause = name + " has no `public static void main(String[])`\nhint: name the class that submits the job";
        }
        System.err.println("error: " + cause);
        System.exit(1);
        return null;
    }

    private static void cleanUp() {
        // The JVM runs its hooks from a thread with such a name, and offers no other way to tell a signal from an exit.
        boolean isSignalled = Thread.getAllStackTraces().keySet().stream()
            .anyMatch(thread -> thread.getName().matches("SIG(INT|TERM) handler"));
        Drive.endAll(isSignalled);
        Workspace.remove();
    }
}

package mr;

import java.util.ArrayList;
import java.util.List;

/** Explaining an exception, in a driver or in a task. */
public final class Errors {
    private Errors() {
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

package mr.task;

import java.io.PrintWriter;
import java.io.StringWriter;
import java.lang.reflect.InvocationTargetException;
import java.util.List;
import mr.Errors;
import mr.Json;

/** Telling the slot why an attempt has failed. */
final class Failure {
    private static final int MAX_ERROR_CHARS = 1000;
    private static final int MAX_TRACE_CHARS = 6000;
    /** The heap may be full of what the job's static fields hold. */
    private static byte[] reserve;

    private Failure() {
    }

    static void reserveMemory() {
        reserve = new byte[4 << 20];
    }

    static void releaseMemory() {
        reserve = null;
    }

    /** It ends the JVM. `input` is what the task was working on, or nothing. */
    static void report(Throwable thrown, String input) {
        try {
            releaseMemory();
            List<Throwable> causes = Errors.causes(thrown);
            Throwable error = causes.stream().filter(cause -> !isHadoopsWrapper(cause)).findFirst().orElse(thrown);
            String hint = Errors.hint(causes);
            boolean isPermanent = !hint.isEmpty();
            if (causes.stream().anyMatch(OutOfMemoryError.class::isInstance)) {
                hint = "the JVM's heap has about " + (Runtime.getRuntime().maxMemory() >> 20) + " MB; use less, or raise "
                    + "mapreduce.map.memory.mb and mapreduce.reduce.memory.mb, and any -Xmx in the job's java.opts";
            }
            StringWriter trace = new StringWriter();
            error.printStackTrace(new PrintWriter(trace));
            String text = abridged(error.toString(), MAX_ERROR_CHARS) + (input.isEmpty() ? "" : ", on " + input);
            System.out.flush();
            Slot.send(Slot.FAILED, Json.bytes(Json.object("error", text, "hint", hint, "is_permanent", isPermanent,
                "traceback", abridged(trace.toString().replace("\t", "    "), MAX_TRACE_CHARS))));
        } finally {
            Runtime.getRuntime().halt(1);
        }
    }

    static String abridged(String text, int limit) {
        return text.length() > limit ? text.substring(0, limit) + "..." : text;
    }

    /** Hadoop wraps what a constructor or `configure` throws up to four times, and adds nothing. */
    private static boolean isHadoopsWrapper(Throwable error) {
        StackTraceElement[] frames = error.getStackTrace();
        boolean isHadoops = frames.length > 0 && frames[0].getClassName().startsWith("org.apache.hadoop.");
        return error.getCause() != null && (error instanceof InvocationTargetException
            || error instanceof ExceptionInInitializerError || error.getClass() == RuntimeException.class && isHadoops);
    }
}

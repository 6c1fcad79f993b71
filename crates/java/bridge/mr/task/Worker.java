package mr.task;

import java.io.ByteArrayInputStream;
import java.io.PrintStream;
import java.util.HashSet;
import java.util.Locale;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import java.util.TimeZone;
import mr.Json;
import mr.Setup;
import mr.fs.Overlay;
import mr.fs.Served;

/** A slot's JVM. It runs one attempt after another, until one fails. */
public final class Worker {
    private Worker() {
    }

    public static void main(String[] args) {
        System.setIn(new ByteArrayInputStream(new byte[0]));
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
            if (error instanceof Error) {
                Failure.report(error, "");
            }
            error.printStackTrace();
        });
        Setup.addDefaults();
        Overlay.enable();
        Served.serveBy((conf, request) -> Slot.call(Slot.FILE, request));
        Failure.reserveMemory();
        while (true) {
            run(new Attempt(Json.parse(Slot.receive())));
        }
    }

    private static void run(Attempt attempt) {
        Surroundings before = new Surroundings();
        try {
            Map<String, Object> done = Json.object("counters", attempt.run());
            done.put("is_spent", before.restore() || attempt.hasNativeCode());
            Slot.send(Slot.DONE, Json.bytes(done));
        } catch (Throwable error) {
            Failure.releaseMemory();
            Failure.report(error, attempt.abort(error));
        }
    }

    /** What an attempt could leave changed for the next. */
    private static final class Surroundings {
        private final Properties properties = (Properties) System.getProperties().clone();
        private final PrintStream out = System.out;
        private final PrintStream err = System.err;
        private final Locale locale = Locale.getDefault();
        private final TimeZone zone = TimeZone.getDefault();
        private final Set<Thread> threads = threads();

        /** Tells whether the attempt has left a thread running. */
        boolean restore() {
            System.out.flush();
            System.setProperties(properties);
            System.setOut(out);
            System.setErr(err);
            Locale.setDefault(locale);
            TimeZone.setDefault(zone);
            return !threads.containsAll(threads());
        }

        /** Hadoop starts daemons of its own as it needs them. */
        private static Set<Thread> threads() {
            Thread[] all = new Thread[Thread.activeCount() + 16];
            Set<Thread> found = new HashSet<>();
            for (int i = Thread.enumerate(all) - 1; i >= 0; i--) {
                if (!all[i].isDaemon()) {
                    found.add(all[i]);
                }
            }
            return found;
        }
    }
}

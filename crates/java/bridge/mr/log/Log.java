package mr.log;

import java.io.PrintWriter;
import java.io.StringWriter;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Calendar;
import java.util.List;
import java.util.Locale;
import org.slf4j.ILoggerFactory;
import org.slf4j.Logger;
import org.slf4j.Marker;
import org.slf4j.helpers.FormattingTuple;
import org.slf4j.helpers.MessageFormatter;
import org.slf4j.helpers.NOPLogger;

/** SLF4J on stderr, in Hadoop's layout. log4j would add up to a second to each JVM. */
public final class Log implements ILoggerFactory {
    private static final List<String> LEVELS = Arrays.asList("TRACE", "DEBUG", "INFO", "WARN", "ERROR");
    /** They would only say that libhadoop is missing, and that a key has a newer name. */
    private static final List<String> SILENT = Arrays.asList(
        "org.apache.hadoop.util.NativeCodeLoader", "org.apache.hadoop.conf.Configuration.deprecation");

    @Override
    public Logger getLogger(String name) {
        if (SILENT.contains(name)) {
            return NOPLogger.NOP_LOGGER;
        }
        String usual = name.startsWith("org.apache.hadoop.") ? System.getProperty("mr.hadoop.log", "INFO") : "INFO";
        String level = System.getProperty("hadoop.root.logger", usual).split(",")[0].trim().toUpperCase(Locale.ROOT);
        int least = LEVELS.indexOf(LEVELS.contains(level) ? level : usual);
        Class<?>[] types = {Logger.class};
        return (Logger) Proxy.newProxyInstance(Log.class.getClassLoader(), types, new Handler(name, least));
    }

    /** A proxy fits every version of the interface. */
    private static final class Handler implements InvocationHandler {
        private final String name;
        private final int least;

        Handler(String name, int least) {
            this.name = name;
            this.least = least;
        }

        @Override
        public Object invoke(Object self, Method method, Object[] args) throws ReflectiveOperationException {
            String called = method.getName();
            if (method.getDeclaringClass() == Object.class) {
                return called.equals("equals") ? self == args[0] : method.invoke(name, args);
            }
            if (called.equals("getName")) {
                return name;
            }
            if (called.equals("isEnabledForLevel")) {
                return LEVELS.indexOf(args[0].toString()) >= least;
            }
            if (called.startsWith("is")) {
                return "TDIWE".indexOf(called.charAt(2)) >= least;
            }
            if (method.getReturnType() != void.class) {
                return fluent(self, method, args);
            }
            int level = "tdiwe".indexOf(called.charAt(0));
            if (level >= least) {
                write(LEVELS.get(level), method.isVarArgs(), args);
            }
            return null;
        }

        /** SLF4J 2's `atInfo()` and its like. */
        private Object fluent(Object self, Method method, Object[] args) throws ReflectiveOperationException {
            Class<?> type = Class.forName("org.slf4j.event.Level");
            String level = args != null ? args[0].toString() : method.getName().substring(2).toUpperCase(Locale.ROOT);
            return Class.forName("org.slf4j.spi.DefaultLoggingEventBuilder").getConstructor(Logger.class, type)
                .newInstance(self, type.getField(level).get(null));
        }

        private void write(String level, boolean hasArray, Object[] args) {
            List<Object> words = new ArrayList<>(Arrays.asList(args));
            if (hasArray) {
                Object[] rest = (Object[]) words.remove(words.size() - 1);
                words.addAll(Arrays.asList(rest == null ? new Object[0] : rest));
            }
            if (words.get(0) instanceof Marker) {
                words.remove(0);
            }
            String pattern = String.valueOf(words.remove(0));
            FormattingTuple message = MessageFormatter.arrayFormat(pattern, words.toArray());
            String shown = name.substring(name.lastIndexOf('.', name.lastIndexOf('.') - 1) + 1);
            StringWriter text = new StringWriter();
            text.append(time() + " " + level + " " + shown + ": " + message.getMessage() + "\n");
            if (message.getThrowable() != null) {
                message.getThrowable().printStackTrace(new PrintWriter(text));
            }
            System.err.print(text);
        }

        private static String time() {
            return String.format(Locale.ROOT, "%1$tF %1$tT,%1$tL", Calendar.getInstance(Locale.ROOT));
        }
    }
}

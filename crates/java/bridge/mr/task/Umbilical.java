package mr.task;

import java.lang.reflect.InvocationHandler;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import mr.Json;
import org.apache.hadoop.mapred.Counters;
import org.apache.hadoop.mapred.Task;
import org.apache.hadoop.mapred.TaskStatus;
import org.apache.hadoop.mapred.TaskUmbilicalProtocol;

/** What a task takes for its AM. A proxy fits the interface of every version. */
final class Umbilical implements InvocationHandler {
    private static final int PROGRESS_STEPS = 1000;
    private volatile Counters counters;
    private volatile boolean isDone;

    TaskUmbilicalProtocol protocol() {
        Class<?>[] types = {TaskUmbilicalProtocol.class};
        return (TaskUmbilicalProtocol) Proxy.newProxyInstance(Umbilical.class.getClassLoader(), types, this);
    }

    Counters counters() {
        return counters;
    }

    boolean isDone() {
        return isDone;
    }

    /** As it is this moment. Hadoop keeps that to its own package. */
    static long count(Task task, Enum<?> counter) throws ReflectiveOperationException {
        Method all = Task.class.getDeclaredMethod("getCounters");
        all.setAccessible(true);
        return ((Counters) all.invoke(task)).findCounter(counter).getValue();
    }

    @Override
    public Object invoke(Object self, Method method, Object[] args) throws ReflectiveOperationException {
        isDone |= method.getName().equals("done");
        // With no status it is a ping, which a task sends even while it hangs.
        if (method.getName().equals("statusUpdate") && args[1] != null) {
            TaskStatus status = (TaskStatus) args[1];
            counters = status.getCounters();
            Slot.send(Slot.ALIVE, Json.bytes(Json.object("status", String.valueOf(status.getStateString()),
                "done", (int) (status.getProgress() * PROGRESS_STEPS), "total", PROGRESS_STEPS)));
        }
        // Any attempt may commit, since only the winner's files are kept.
        Class<?> type = method.getReturnType();
        if (type == boolean.class) {
            return true;
        }
        if (!type.getSimpleName().equals("AMFeedback")) {
            return null;
        }
        Object feedback = type.getConstructor().newInstance();
        type.getMethod("setTaskFound", boolean.class).invoke(feedback, true);
        return feedback;
    }
}

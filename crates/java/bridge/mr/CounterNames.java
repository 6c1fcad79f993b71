package mr;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.mapreduce.Counter;
import org.apache.hadoop.mapreduce.CounterGroup;
import org.apache.hadoop.mapreduce.Counters;
import org.apache.hadoop.mapreduce.FileSystemCounter;
import org.apache.hadoop.mapreduce.JobCounter;
import org.apache.hadoop.mapreduce.TaskCounter;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormatCounter;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormatCounter;

/** mr knows Hadoop's own counters by the names that they are shown under, and the user's by their real ones. */
public final class CounterNames {
    private static final List<Enum<?>[]> BUILT_IN = Arrays.asList(
        TaskCounter.values(), JobCounter.values(), FileInputFormatCounter.values(), FileOutputFormatCounter.values());
    private static final String FILE_SYSTEMS = "File System Counters";

    private CounterNames() {
    }

    /** Without the bytes that are shuffled and written, which mr counts, and without what describes the JVM. */
    public static List<Object> ofTask(Counters counters) {
        List<Object> all = new ArrayList<>();
        for (CounterGroup group : counters) {
            boolean isBuiltIn = group.getName().equals(FileSystemCounter.class.getName())
                || BUILT_IN.stream().anyMatch(keys -> keys[0].getClass().getName().equals(group.getName()));
            for (Counter counter : group) {
                String name = counter.getName();
                if (!isBuiltIn) {
                    all.add(Arrays.asList(group.getName(), name, counter.getValue()));
                } else if (name.endsWith("_RECORDS") || name.endsWith("_GROUPS") || name.endsWith("BYTES_READ")
                    || name.equals("MAP_OUTPUT_BYTES")) {
                    all.add(Arrays.asList(group.getDisplayName(), counter.getDisplayName(), counter.getValue()));
                }
            }
        }
        return all;
    }

    public static Counters ofJob(Json groups) {
        Counters counters = new Counters();
        Counters names = new Counters();
        for (Map.Entry<String, Json> group : groups.members().entrySet()) {
            Enum<?>[] keys = BUILT_IN.stream()
                .filter(some -> names.getGroup(some[0].getClass().getName()).getDisplayName().equals(group.getKey()))
                .findAny().orElse(null);
            group.getValue().members().forEach((name, value) -> {
                if (keys != null) {
                    Arrays.stream(keys).filter(key -> names.findCounter(key).getDisplayName().equals(name))
                        .forEach(key -> counters.findCounter(key).setValue(value.number()));
                } else if (group.getKey().equals(FILE_SYSTEMS)) {
                    FileSystemCounter key =
                        name.contains("written") ? FileSystemCounter.BYTES_WRITTEN : FileSystemCounter.BYTES_READ;
                    counters.findCounter(name.split(":")[0], key).increment(value.number());
                } else {
                    counters.findCounter(group.getKey(), name).setValue(value.number());
                }
            });
        }
        return counters;
    }
}

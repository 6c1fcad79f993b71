package mr.driver;

import java.util.Map;
import java.util.TreeMap;
import org.apache.hadoop.conf.Configuration;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The settings that mr is told of. Hadoop's defaults are left out, since mr has its own. */
final class Settings {
    static final Logger LOG = LoggerFactory.getLogger("mr.Job");
    private static final String FRAMEWORK = "mapreduce.framework.name";
    private static final String RM = "yarn.resourcemanager.address";

    private Settings() {
    }

    static boolean isFrom(Configuration conf, String key, String fileEnding) {
        String[] sources = conf.getPropertySources(key);
        return sources != null && sources.length > 0 && sources[0].endsWith(fileEnding);
    }

    private static Map<String, String> matching(Configuration conf, String... prefixes) {
        Map<String, String> settings = new TreeMap<>();
        for (Map.Entry<String, String> setting : conf) {
            String key = setting.getKey();
            for (String prefix : prefixes) {
                if (key.startsWith(prefix) && !isFrom(conf, key, "-default.xml") && conf.get(key) != null) {
                    settings.put(key, conf.get(key));
                }
            }
        }
        return settings;
    }

    /** Where jobs go. No RM is looked for at an address that nobody gave, and MR_RM beats a site file's `local`. */
    static Map<String, String> ofCluster(Configuration conf) {
        Map<String, String> settings = matching(conf, FRAMEWORK, RM, "mr.tls.");
        String framework = settings.getOrDefault(FRAMEWORK, "").trim();
        boolean counts = framework.equals("local")
            ? !isFrom(conf, FRAMEWORK, "-site.xml") : framework.equals("yarn") && settings.containsKey(RM);
        if (!counts) {
            settings.remove(FRAMEWORK);
        }
        return settings;
    }

    static Map<String, String> ofStorage(Configuration conf) {
        Map<String, String> settings = matching(conf, "fs.s3a.", "mr.s3.");
        settings.putAll(ofCluster(conf));
        return settings;
    }

    static Map<String, String> ofJob(Configuration conf, Map<String, String> cluster) {
        Map<String, String> settings = matching(conf, "mapred", "yarn.", "fs.", "dfs.", "ipc.", "hadoop.", "mr.");
        settings.remove(FRAMEWORK);
        settings.remove(RM);
        settings.putAll(cluster);
        return settings;
    }
}

import java.io.File;
import java.util.Arrays;
import java.util.List;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.server.datanode.DataNode;
import org.apache.hadoop.hdfs.server.namenode.NameNode;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;
import org.apache.hadoop.net.DNSToSwitchMapping;

/**
 * {@code Server FOLDER ADDRESS} is a NameNode, and {@code Server FOLDER ADDRESS HOST} a DataNode of that NameNode, which goes
 * by the name HOST. Each prints a line once it is ready: the NameNode its address. Started again on FOLDER, it keeps its files.
 */
public final class Server {
    private static final String[][] SETTINGS = {
        {"dfs.namenode.http-address", "127.0.0.1:0"},
        {"dfs.datanode.address", "127.0.0.1:0"},
        {"dfs.datanode.ipc.address", "127.0.0.1:0"},
        {"dfs.namenode.datanode.registration.ip-hostname-check", "false"},
        {"dfs.namenode.fs-limits.min-block-size", "512"},
        {"dfs.namenode.replication.considerLoad", "false"},
        {"dfs.namenode.safemode.extension", "0"},
        {"dfs.heartbeat.interval", "1"},
        {"fs.trash.interval", "60"},
        {"net.topology.node.switch.mapping.impl", Racks.class.getName()},
        // It needs Jersey 1, which pyspark lacks.
        {"dfs.webhdfs.enabled", "false"},
    };

    private Server() {}

    public static void main(String[] args) {
        try {
            Configuration conf = new HdfsConfiguration();
            for (String[] setting : SETTINGS) {
                conf.set(setting[0], setting[1]);
            }
            conf.set("hadoop.tmp.dir", args[0]);
            conf.set("fs.defaultFS", "hdfs://" + args[1]);
            DefaultMetricsSystem.setMiniClusterMode(true);
            System.out.println("ready " + (args.length == 2 ? startNameNode(conf) : startDataNode(conf, args[2])));
            Thread.currentThread().join();
        } catch (Exception error) {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }

    private static String startNameNode(Configuration conf) throws Exception {
        if (!new File(conf.get("hadoop.tmp.dir"), "dfs/name/current").exists()) {
            NameNode.format(conf);
        }
        return new NameNode(conf).getNameNodeAddressHostPortString();
    }

    private static String startDataNode(Configuration conf, String host) throws Exception {
        conf.set("dfs.datanode.hostname", host);
        DataNode node = DataNode.createDataNode(new String[0], conf);
        // It is given blocks only after a heartbeat has told how much room it has.
        while (!node.isDatanodeFullyStarted() || !hasRoom(conf, node)) {
            Thread.sleep(20);
        }
        return host;
    }

    private static boolean hasRoom(Configuration conf, DataNode node) throws Exception {
        return Arrays.stream(((DistributedFileSystem) FileSystem.get(conf)).getDataNodeStats())
                .anyMatch(known -> known.getRemaining() > 0 && known.getDatanodeUuid().equals(node.getDatanodeUuid()));
    }

    /** Every DataNode is in the rack {@code /storage}. */
    public static final class Racks implements DNSToSwitchMapping {
        @Override
        public List<String> resolve(List<String> names) {
            return names.stream().map(name -> "/storage").toList();
        }

        @Override
        public void reloadCachedMappings() {}

        @Override
        public void reloadCachedMappings(List<String> names) {}
    }
}

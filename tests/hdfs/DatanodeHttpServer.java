package org.apache.hadoop.hdfs.server.datanode.web;

import java.net.InetSocketAddress;
import java.nio.channels.ServerSocketChannel;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.server.datanode.DataNode;

/** Takes the place of Hadoop's class, which opens a port that cannot be chosen, for a web UI that no test needs. */
public class DatanodeHttpServer {
    public DatanodeHttpServer(Configuration conf, DataNode node, ServerSocketChannel channel) {}

    public InetSocketAddress getHttpAddress() {
        return null;
    }

    public InetSocketAddress getHttpsAddress() {
        return null;
    }

    public void start() {}

    public void close() {}
}

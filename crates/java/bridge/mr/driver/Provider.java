package mr.driver;

import java.lang.reflect.Proxy;
import java.net.InetSocketAddress;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.mapreduce.protocol.ClientProtocol;
import org.apache.hadoop.mapreduce.protocol.ClientProtocolProvider;

/** Hadoop takes the first provider that answers. This one never fails, or the job would go to Hadoop's local runner. */
public final class Provider extends ClientProtocolProvider {
    @Override
    public ClientProtocol create(Configuration conf) {
        Class<?>[] types = {ClientProtocol.class};
        return (ClientProtocol) Proxy.newProxyInstance(Provider.class.getClassLoader(), types, new Protocol(conf));
    }

    @Override
    public ClientProtocol create(InetSocketAddress address, Configuration conf) {
        return create(conf);
    }

    @Override
    public void close(ClientProtocol client) {
    }
}

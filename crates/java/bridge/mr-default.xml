<?xml version="1.0"?>
<!-- Above Hadoop's defaults, and below mapred-site.xml. -->
<configuration>
  <property><name>fs.file.impl</name><value>mr.fs.LocalFs</value></property>
  <property><name>fs.hdfs.impl</name><value>${mr.hdfs.class}</value></property>
  <property><name>fs.cluster.impl</name><value>mr.fs.Mounted</value></property>
  <property><name>fs.s3.impl</name><value>mr.fs.Mounted</value></property>
  <property><name>fs.s3a.impl</name><value>mr.fs.Mounted</value></property>
  <!-- Hadoop's default is a class of hadoop-aws, and mr commits to S3 itself. -->
  <property>
    <name>mapreduce.outputcommitter.factory.scheme.s3a</name>
    <value>org.apache.hadoop.mapreduce.lib.output.FileOutputCommitterFactory</value>
  </property>
  <property><name>io.file.buffer.size</name><value>65536</value></property>
  <property><name>mapreduce.job.maps</name><value>1</value></property>
  <property><name>mapreduce.job.counters.max</name><value>1100</value></property>
  <property><name>mapreduce.job.counters.groups.max</name><value>1100</value></property>
  <property><name>mapreduce.client.libjars.wildcard</name><value>false</value></property>
  <property><name>mapreduce.client.completion.pollinterval</name><value>25</value></property>
  <property><name>mapreduce.client.progressmonitor.pollinterval</name><value>25</value></property>
</configuration>

//! Properties that say how to reach HDFS and S3, and what becomes of an output that exists.

use crate::properties::kinds::*;

properties! {
    /// Where `hdfs:///` paths lie, and for the Hadoop commands those with no scheme. `hdfs://HOST:PORT` is a real HDFS, and `hdfs:///` the cluster's store.
    DEFAULT_FS: Word = "fs.defaultFS", "file:///", old ["fs.default.name"];
    /// The user that the job is to HDFS. If empty, the client's `HADOOP_USER_NAME`, or else its own user.
    JOB_USER: Text = "mapreduce.job.user.name", "";
    /// Replace an earlier job's output, once this job has succeeded.
    OVERWRITE: Flag = "mr.output.overwrite", "false";
    /// Set at submission: which output stood there then. No other is replaced.
    REPLACES: Text = "mr.output.replaces", "";
    /// Permission bits that the output does not get. For a job on a cluster, the default is the client's umask.
    UMASK: Umask = "fs.permissions.umask-mode", "000", old ["dfs.umaskmode"];
    /// The same, on HDFS alone. Unset, it is that property in the site files, or else 022.
    HDFS_UMASK: Optional<Umask> = "mr.hdfs.umask", "";
    /// The S3 service, as a host or a URL. If empty, `AWS_ENDPOINT_URL`, or else Amazon's.
    S3_ENDPOINT: Text = "fs.s3a.endpoint", "";
    /// If empty, `AWS_REGION`, `AWS_DEFAULT_REGION`, or else us-east-1.
    S3_REGION: Text = "fs.s3a.endpoint.region", "";
    /// If this and the secret key are empty, `AWS_ACCESS_KEY_ID` of the process that reads or writes.
    S3_ACCESS_KEY: Text = "fs.s3a.access.key", "";
    /// Likewise `AWS_SECRET_ACCESS_KEY`.
    S3_SECRET_KEY: Text = "fs.s3a.secret.key", "";
    /// For temporary keys. Likewise `AWS_SESSION_TOKEN`.
    S3_SESSION_TOKEN: Text = "fs.s3a.session.token", "";
    /// How the service encrypts what is written: `AES256`, `SSE-KMS` or `DSSE-KMS`. If empty, as the bucket says.
    S3_ENCRYPTION: Text = "fs.s3a.encryption.algorithm", "", old ["fs.s3a.server-side-encryption-algorithm"];
    /// For the last two: the id of the KMS key. If empty, the account's default.
    S3_ENCRYPTION_KEY: Text = "fs.s3a.encryption.key", "", old ["fs.s3a.server-side-encryption.key"];
    /// With no keys, ask the machine's cloud metadata service for some.
    S3_INSTANCE_CREDENTIALS: Flag = "mr.s3.instance-credentials", "false";
    /// With no keys, `AnonymousAWSCredentialsProvider` reads a public bucket. Other classes change nothing.
    S3_CREDENTIALS_PROVIDER: Text = "fs.s3a.aws.credentials.provider", "";
    /// The size of the first 4,000 parts of an upload, from 5M to 5G. The other 6,000 are four times as large.
    /// A writer holds three.
    S3_PART_SIZE: Bytes<1> = "mr.s3.part-size", "16M";
}

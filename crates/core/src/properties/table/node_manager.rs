//! Properties that `mr-nm` reads.

use super::job::{Megabytes, Vcores};
use crate::properties::kinds::*;

properties! {
    /// Memory that the node offers, in MB. Unset, the machine's or its cgroup's, less a reserve.
    NODE_MEMORY_MB: Optional<Megabytes> = "yarn.nodemanager.resource.memory-mb", "", unset by ["-1"];
    /// Vcores that the node offers. Unset, twice its cores, since AMs and fetching reduces mostly wait.
    NODE_VCORES: Optional<Vcores> = "yarn.nodemanager.resource.cpu-vcores", "", unset by ["-1"];
    /// The node's variables that its containers get, parted by commas. A `*` may end a name.
    ENV_WHITELIST: Text = "yarn.nodemanager.env-whitelist",
        "PATH,HOME,USER,LOGNAME,TMPDIR,LANG,LANGUAGE,LC_*,TZ,JAVA_HOME,SSL_CERT_FILE,SSL_CERT_DIR,RUST_LOG,RUST_BACKTRACE,\
        AWS_REGION,AWS_DEFAULT_REGION,AWS_ENDPOINT_URL,AWS_ENDPOINT_URL_S3";
    /// How long a node keeps a job's logs after the job has ended, in seconds. The default is a week.
    LOG_RETAIN_SECONDS: Whole<0> = "yarn.nodemanager.log.retain-seconds", "604800";
    /// The most that all of a node's logs may take, in MB. They never take over a tenth of its disk.
    LOG_MAX_MB: Whole<1> = "mr.nodemanager.log.max-mb", "10240";
    /// The most that a node keeps of ended jobs' files, archives and programs, in MB. It never keeps over a tenth of its disk.
    CACHE_MAX_MB: Whole<0> = "yarn.nodemanager.localizer.cache.target-size-mb", "10240";
    /// Whether a container is ended when its processes hold more resident memory than it asked for.
    MEMORY_CHECK: Flag = "yarn.nodemanager.pmem-check-enabled", "true";
    /// A node is unhealthy while the disk of its work folder is fuller than this, in percent.
    DISK_MAX_PERCENT: Percentage = "yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage", "100";
    /// A node is unhealthy while the disk of its work folder has less than this free, in MB.
    DISK_MIN_FREE_MB: Whole<0> = "yarn.nodemanager.disk-health-checker.min-free-space-per-disk-mb", "256";
    /// The time between checks of a node's work folder, in milliseconds.
    DISK_CHECK_INTERVAL_MS: Whole<10> = "yarn.nodemanager.disk-health-checker.interval-ms", "2000";
}

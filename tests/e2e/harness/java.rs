//! The Java jobs of `tests/java`, and input for them. They need a JDK.

use std::process::Command;
use std::sync::LazyLock;

use super::{Cluster, Mode, Process, Sandbox};

/// Holds `jars/`, `jobs.jar` and `library.jar`.
pub static BUILT: LazyLock<String> = LazyLock::new(|| {
    // Its first use fetches the jars, for which it needs the user's own settings of pip.
    let built = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/java/build")).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    String::from_utf8(built.stdout).unwrap().trim().into()
});

pub fn write_input(sandbox: &Sandbox) {
    let mut random = fastrand::Rng::with_seed(1);
    for (name, lines) in [("a b.txt", 3000), ("é.txt", 500)] {
        let mut word = || {
            format!(
                "{}{}",
                ["w", "W", "größer", "a-long-start-"][random.usize(..4)],
                random.u32(..9).pow(3) % 400
            )
        };
        let text: String = (0..lines).map(|_| format!("{} {} {}\n", word(), word(), word())).collect();
        sandbox.write(&format!("in/text/{name}"), text);
    }
    sandbox.write("in/text/small.txt", "one\ntwo poison\nthree");
    for (name, lines) in [("1.tsv", 300), ("2.tsv", 900)] {
        let sale = |_| format!("shop{}\t{}\n", random.u32(..5), random.i32(-100..1000));
        sandbox.write(&format!("in/sales/{name}"), (0..lines).map(sale).collect::<String>());
    }
    sandbox.write("in/shops.txt", "shop0,Köln\nshop1,Oslo\nshop9,Rome\n");
    sandbox.write("in/empty/_nothing", "");
    sandbox.write("ship/note.txt", "a note\n");
    sandbox.write("ship/inner.txt", "unpacked\n");
    sandbox.shell("tar -C ship -czf ship/bundle.tgz inner.txt");
}

/// The generic options that `Shipping` needs.
pub fn shipping() -> String {
    format!("-files ship/note.txt -archives ship/bundle.tgz#bundle -libjars {}/library.jar", *BUILT)
}

/// All tests share the bridge that the first has compiled.
pub fn hadoop(sandbox: &Sandbox, line: &str) -> Command {
    let mut command = sandbox.command("mr-client", &format!("hadoop {line}"));
    command
        .env("MR_HADOOP_JARS", format!("{}/jars", *BUILT))
        .env("XDG_CACHE_HOME", format!("{}/cache", *BUILT));
    command
}

impl Cluster {
    /// `line` is that of `jobs.Main`.
    pub fn java(&self, mode: Mode, line: &str) -> Process {
        let uber = ["enable=true", "maxmaps=1000", "maxreduces=10"]
            .map(|it| format!("-D mapreduce.job.ubertask.{it}"));
        let flags = if mode == Mode::Uber { uber.join(" ") } else { String::new() };
        let mut command = hadoop(self, &format!("jar {}/jobs.jar jobs.Main {flags} {line}", *BUILT));
        command.envs((mode != Mode::Local).then_some(("MR_RM", &self.address)));
        Process::spawn(command)
    }
}

/// The same line on Hadoop's own local runner. Gives what it prints.
pub fn on_hadoop(sandbox: &Sandbox, line: &str) -> String {
    let scratch = sandbox.aside("hadoop");
    let keys = ["hadoop.tmp.dir", "mapreduce.jobtracker.staging.root.dir"]
        .map(|key| format!("-D {key}={scratch:?}"));
    let polls =
        "-D mapreduce.client.progressmonitor.pollinterval=20 -D mapreduce.client.completion.pollinterval=20";
    let java = format!(
        "-XX:TieredStopAtLevel=1 -cp '{0}/jars/*' org.apache.hadoop.util.RunJar {0}/jobs.jar",
        *BUILT
    );
    let mut command = sandbox.command("java", &format!("{java} jobs.Main {} {polls} {line}", keys.join(" ")));
    command.env("LC_ALL", "C.UTF-8");
    let printed = Process::spawn(command).finish().ok().stdout;
    sandbox.shell("find . -name '.*.crc' -delete");
    printed
}

//! A real HDFS, with a process for each server. It needs a JDK.

use super::{Process, Ran, Sandbox, wait_for};

const JAVA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/hdfs/run");

pub struct Hdfs {
    pub name_node: Process,
    /// They go by the names 127.0.0.2, 127.0.0.3 and so on.
    pub data_nodes: Vec<Process>,
    pub address: String,
    sandbox: Sandbox,
}

impl Hdfs {
    pub const JAVA: &str = JAVA;

    pub fn of(data_nodes: usize) -> Self {
        // Its first use fetches the jars, for which it needs the user's own settings of pip.
        assert!(std::process::Command::new(JAVA).status().unwrap().success());
        let sandbox = Sandbox::new();
        let name_node = start(&sandbox, "name", &format!("{}:0", super::own_loopback()));
        let address = ready(&name_node);
        let start =
            |number| start(&sandbox, &format!("data-{number}"), &format!("{address} 127.0.0.{}", number + 2));
        let data_nodes = Vec::from_iter((0..data_nodes).map(start));
        data_nodes.iter().for_each(|node| drop(ready(node)));
        Self { name_node, data_nodes, address, sandbox }
    }

    pub fn start_name_node_again(&mut self) {
        self.name_node = start(&self.sandbox, "name", &self.address);
        ready(&self.name_node);
    }

    /// `@` stands for its root.
    pub fn spell(&self, line: &str) -> String {
        line.replace('@', &format!("hdfs://{}", self.address))
    }

    /// Hadoop's own `hadoop fs`, as the superuser.
    pub fn hadoop_fs(&self, folder: &Sandbox, line: &str) -> Ran {
        folder.spawn(JAVA, &self.spell(&format!("org.apache.hadoop.fs.FsShell {line}"))).finish()
    }

    pub fn admin(&self, line: &str) {
        self.sandbox
            .spawn(JAVA, &self.spell(&format!("org.apache.hadoop.hdfs.tools.DFSAdmin -fs @ {line}")))
            .finish()
            .ok();
    }
}

fn start(sandbox: &Sandbox, folder: &str, args: &str) -> Process {
    sandbox.spawn(JAVA, &format!("-XX:TieredStopAtLevel=1 Server {:?} {args}", sandbox.path(folder)))
}

fn ready(server: &Process) -> String {
    wait_for("a server of HDFS", || {
        assert!(!server.stderr().contains("at Server.main"), "{}", server.stderr());
        Some(server.stdout().split_once("ready ")?.1.split_once('\n')?.0.into())
    })
}

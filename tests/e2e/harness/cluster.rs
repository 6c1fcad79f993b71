use std::ops::Deref;

use serde_json::Value;

use super::{Process, Ran, Sandbox, wait_for, wait_until};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Local,
    Uber,
    Containers,
}

pub const MODES: [Mode; 3] = [Mode::Local, Mode::Uber, Mode::Containers];

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Uber => "uber",
            Self::Containers => "containers",
        }
    }
}

/// An RM and its NMs, on free loopback ports.
pub struct Cluster {
    pub nodes: Vec<Process>,
    pub rm: Process,
    pub address: String,
    sizes: Vec<(u32, u32)>,
    sandbox: Sandbox,
}

impl Deref for Cluster {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Cluster {
    pub fn new() -> Self {
        Self::of(&[(4096, 3), (4096, 3)])
    }

    /// Each node has a memory in MB, and vcores.
    pub fn of(sizes: &[(u32, u32)]) -> Self {
        Self::configured("", sizes)
    }

    /// With this as the RM's TOML file.
    pub fn configured(config: &str, sizes: &[(u32, u32)]) -> Self {
        let sandbox = Sandbox::new();
        std::fs::write(sandbox.aside("rm.toml"), config).unwrap();
        let (rm, address) = start_rm(&sandbox, &format!("{}:0", super::own_loopback()), "exec");
        let mut cluster = Self { nodes: Vec::new(), sizes: Vec::new(), address, rm, sandbox };
        for size in sizes {
            cluster.add_node(*size);
        }
        cluster
    }

    /// Returns the node's id, once it has registered.
    pub fn add_node(&mut self, size: (u32, u32)) -> String {
        self.sizes.push(size);
        let (node, id) = self.start_node(self.nodes.len());
        self.nodes.push(node);
        id
    }

    /// Kills it if it still runs. It keeps its folder, but gets a new port and so a new id.
    pub fn restart_node(&mut self, number: usize) {
        self.nodes[number].kill();
        self.nodes[number] = self.start_node(number).0;
    }

    pub fn restart_rm(&mut self) {
        self.restart_rm_after("exec");
    }

    fn start_node(&self, number: usize) -> (Process, String) {
        let (work, (memory_mb, vcores)) = (self.aside(&format!("node-{number}")), self.sizes[number]);
        let size = format!("--memory-mb {memory_mb} --vcores {vcores}");
        let place = format!("--rm {} --listen 127.0.0.1:0 --work-dir {work:?}", self.address);
        let node = self.spawn("mr-nm", &format!("{place} {size} --log-format json"));
        let id = node.logged("registered", "node");
        (node, id)
    }

    /// A node that is started after `setup`, with these flags, and that the cluster does not keep.
    pub fn own_node(&self, setup: &str, flags: &str) -> Process {
        let place = format!("--rm {} --listen 127.0.0.1:0 --memory-mb 4096 --vcores 4", self.address);
        let node = self.spawn_after(setup, "mr-nm", &format!("{place} --log-format json {flags}"));
        node.logged("registered", "node");
        node
    }

    /// A node that runs each job under a user id of its own, in the store's group. It needs root.
    pub fn isolating_node(&self, name: &str) -> Process {
        // The build folder may be closed to others.
        let [node, client, master] =
            [env!("CARGO_BIN_EXE_mr-nm"), env!("CARGO_BIN_EXE_mr-client"), env!("CARGO_BIN_EXE_mr-am")];
        self.shell(&format!("chmod 755 ..; chgrp $(id -g nobody) ../rm/store; mkdir ../bin && cp {node:?} {master:?} {client:?} ../bin; true"));
        let flags = format!("--work-dir ../{name} --run-as nobody --run-as-range 20000-29999 ");
        self.own_node(r#"exec sh -c 'shift; exec ../bin/mr-nm "$@"' sh"#, &flags)
    }

    /// Makes a token, and gives the flag that presents it.
    pub fn user(&self, name: &str, flags: &str) -> String {
        let token = self.ask(&format!("token create {name} {flags}")).ok().stdout;
        std::fs::write(self.aside(name), token).unwrap();
        self.shell(&format!("chmod 600 ../{name}"));
        format!("--token-file ../{name}")
    }

    pub fn restart_rm_after(&mut self, setup: &str) {
        self.rm.kill();
        self.rm = start_rm(&self.sandbox, &self.address, setup).0;
    }

    pub fn used_vcores(&self) -> u64 {
        let nodes = self.ask("nodes --json").ok().json();
        nodes.as_array().unwrap().iter().map(|node| node["used_vcores"].as_u64().unwrap()).sum()
    }

    /// Waits until only the daemons run, and the nodes have no job's folder.
    #[track_caller]
    pub fn wait_until_clean(&self) {
        let is_empty = |node| self.aside(&format!("node-{node}/jobs")).read_dir().unwrap().next().is_none();
        wait_until("the jobs' folders to go", || (0..self.nodes.len()).all(is_empty));
        self.assert_no_strays();
    }

    pub fn start(&self, mode: Mode, args: &str) -> Process {
        let flags = match mode {
            Mode::Local => String::new(),
            Mode::Uber => format!(
                "--rm {} --uber -D mapreduce.job.ubertask.maxmaps=1000 -D mapreduce.job.ubertask.maxreduces=10",
                self.address
            ),
            Mode::Containers => format!("--rm {}", self.address),
        };
        self.spawn("mr-client", &format!("submit --json {flags} {args}"))
    }

    #[track_caller]
    pub fn submit(&self, mode: Mode, args: &str) -> Ran {
        self.start(mode, args).finish()
    }

    /// Submits to run in containers, and gives the job's id.
    #[track_caller]
    pub fn detach(&self, args: &str) -> String {
        self.ask(&format!("submit --detach {args}")).ok().stdout.trim().into()
    }

    /// Runs a command of `mr-client` against this RM.
    #[track_caller]
    pub fn ask(&self, line: &str) -> Ran {
        let (command, args) = line.split_once(' ').unwrap_or((line, ""));
        self.client(&format!("{command} --rm {} {args}", self.address))
    }

    #[track_caller]
    pub fn status(&self, job: &str) -> Value {
        self.ask(&format!("status --json {job}")).ok().json()
    }

    /// The events of the job's tasks.
    #[track_caller]
    pub fn task_events(&self, job: &str) -> Vec<Value> {
        let lines = self.ask(&format!("events --json {job}")).ok().stdout;
        let events = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        events.filter(|event| event.get("task").is_some()).collect()
    }

    /// A command that waits until `open_gate` is called with this name.
    pub fn gate(&self, name: &str) -> String {
        format!("until [ -e {:?} ]; do sleep 0.02; done", self.aside(name))
    }

    pub fn open_gate(&self, name: &str) {
        std::fs::write(self.aside(name), "").unwrap();
    }

    /// Waits for a task event that passes the test.
    #[track_caller]
    pub fn wait_for_event(&self, job: &str, test: impl Fn(&Value) -> bool) -> Value {
        wait_for("an event", || self.task_events(job).into_iter().find(&test))
    }

    #[track_caller]
    pub fn wait_for_file(&self, name: &str) {
        wait_until(name, || self.aside(name).exists());
    }
}

fn start_rm(sandbox: &Sandbox, address: &str, setup: &str) -> (Process, String) {
    let (state, config) = (sandbox.aside("rm"), sandbox.aside("rm.toml"));
    let host = address.rsplit_once(':').unwrap().0;
    let rm = sandbox.spawn_after(setup,
        "mr-rm",
        &format!("--listen {address} --http {host}:18088 --state-dir {state:?} --config {config:?} --log-format json"),
    );
    let address = rm.logged("listening", "address");
    (rm, address)
}

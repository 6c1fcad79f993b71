//! The scheduler's decisions, seen through its messages.

mod policy;
mod protocol;
mod recovery;
mod team;

use mr_core::allocation::{Exit, ExitCause, Headroom, Request, UserIds};
use mr_core::ids::{ContainerId, NodeId};
use mr_core::properties::Properties;
use mr_core::resources::Resources;

use crate::limits::*;
use crate::*;

struct Cluster {
    rm: Scheduler,
    now: Millis,
}

fn gb(count: u64) -> Resources {
    Resources::new(count * 1024, count)
}

fn job_of(queue: &str, task: Resources) -> Submission {
    let need = |what, size| Need { what, size, memory_property: "memory", vcores_property: "vcores" };
    let (master, tasks) = (need("the AM", gb(1)), vec![need("a task", task)]);
    Submission {
        user: "ana".into(),
        needs_isolation: false,
        priority: 0,
        queue: queue.into(),
        master,
        tasks,
        may_run_alone: false,
        output: None,
        max_master_attempts: 2,
    }
}

impl Cluster {
    fn new(settings: &[(&str, &str)], nodes: &[(&str, u64)]) -> Self {
        let config = Config::new(&Properties::new(settings.iter().copied()).unwrap()).unwrap();
        let mut cluster = Self { rm: Scheduler::new(config, 0), now: 0 };
        nodes.iter().for_each(|(node, size)| cluster.register(node, *size, 1, &[]));
        cluster
    }

    fn node(&mut self, node: &str, message: NodeMessage) {
        self.rm.on_node(&NodeId::new(node), message, self.now);
    }

    fn register(&mut self, node: &str, size: u64, incarnation: u64, running: &[ContainerId]) {
        let containers = running.iter().map(|id| (*id, gb(1))).collect();
        let registration = Registration {
            incarnation,
            rack: format!("/{}", &node[..1]),
            capacity: gb(size),
            user_ids: node.starts_with('i').then_some(UserIds { first: 20_000, count: 100 }),
            containers,
            jobs: Vec::new(),
            problem: None,
        };
        self.node(node, NodeMessage::Register(registration));
    }

    fn exit(&mut self, node: &str, container: ContainerId) {
        self.node(node, NodeMessage::Exited(container, Exit::new(ExitCause::Failed, "status 3")));
    }

    fn master(&mut self, master: ContainerId, message: MasterMessage) {
        self.rm.on_master(master, message, self.now);
    }

    fn submit(&mut self, submission: Submission) -> ContainerId {
        ContainerId::master(self.rm.submit(submission, self.now).unwrap(), 1)
    }

    fn start(&mut self, submission: Submission) -> ContainerId {
        let master = self.submit(submission);
        self.master(master, MasterMessage::Attach { address: "am:1".into(), open: Vec::new() });
        assert!(self.rm.is_current(master));
        self.rm.take_actions();
        master
    }

    fn ask(&mut self, master: ContainerId, numbers: std::ops::Range<u32>, size: Resources) {
        let requests =
            numbers.map(|number| Request { number, priority: 20, size, near: Vec::new() }).collect();
        self.master(master, MasterMessage::Allocate { requests, releases: Vec::new() });
    }

    fn take<T>(&mut self, pick: impl Fn(Action) -> Option<T>) -> Vec<T> {
        self.rm.take_actions().into_iter().filter_map(pick).collect()
    }

    fn launches(&mut self) -> Vec<(String, ContainerId)> {
        self.take(|action| match action {
            Action::Node(node, NodeCommand::Launch(launch)) => Some((node.to_string(), launch.container)),
            _ => None,
        })
    }

    fn told_masters(&mut self) -> Vec<MasterCommand> {
        self.take(|action| if let Action::Master(_, command) = action { Some(command) } else { None })
    }

    fn outcomes(&mut self) -> Vec<Outcome> {
        self.take(|action| match action {
            Action::Notice(Notice::JobEnded { outcome, .. }) => Some(outcome),
            _ => None,
        })
    }

    fn advance(&mut self, by: Millis) {
        self.now += by;
        self.rm.on_deadline(self.now);
    }

    fn waiting_for(&self, master: ContainerId) -> String {
        self.rm.waiting_for(master.job, self.now).unwrap_or_default()
    }
}

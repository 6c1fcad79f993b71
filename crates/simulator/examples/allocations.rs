//! Times the scheduler on a small and a large cluster, both full and with every job asking for more.

use std::time::Instant;

use clap::Parser;
use fastrand::Rng;
use mr_core::allocation::{Exit, ExitCause, Request};
use mr_core::ids::{ContainerId, NodeId};
use mr_core::properties::{Properties, QUEUE};
use mr_core::resources::Resources;
use mr_scheduler::{
    Action, Config, MasterCommand, MasterMessage, Need, NodeCommand, NodeMessage, Registration, Scheduler,
    Submission,
};

/// Nodes and jobs.
const CLUSTERS: [(u32, u32); 2] = [(100, 10), (10_000, 1_000)];
const CONTAINER: Resources = Resources::new(1024, 1);
const SLOTS_PER_NODE: u64 = 8;
/// The requests that each job has waiting.
const BACKLOG: u32 = 20;
const ALLOCATIONS_PER_RUN: u32 = 200_000;

/// Prints the scheduler's allocations a second: medians of interleaved runs.
#[derive(Parser)]
struct Arguments {
    /// Timed runs on each cluster
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
}

struct Cluster {
    scheduler: Scheduler,
    running: Vec<(NodeId, ContainerId)>,
    /// By job number.
    last_requests: Vec<u32>,
    rng: Rng,
}

impl Cluster {
    fn full(nodes: u32, jobs: u32) -> Self {
        let config = Config::new(&Properties::default()).expect("the defaults are valid");
        let mut scheduler = Scheduler::new(config, 0);
        for number in 0..nodes {
            let capacity = CONTAINER * SLOTS_PER_NODE;
            let registration = Registration {
                user_ids: None,
                rack: String::new(),
                incarnation: 1,
                capacity,
                containers: Vec::new(),
                jobs: Vec::new(),
                problem: None,
            };
            scheduler.on_node(
                &NodeId::new(&format!("node-{number}:8041")),
                NodeMessage::Register(registration),
                0,
            );
        }
        let start = |_| {
            let need = Need { what: "", size: CONTAINER, memory_property: "", vcores_property: "" };
            let queue = QUEUE.definition.default.into();
            let submission = Submission {
                user: String::new(),
                needs_isolation: false,
                priority: 0,
                queue,
                master: need,
                tasks: vec![need],
                may_run_alone: false,
                output: None,
                max_master_attempts: 1,
            };
            let master = ContainerId::master(scheduler.submit(submission, 0).expect("the job fits"), 1);
            scheduler.on_master(
                master,
                MasterMessage::Attach { address: "am:1".into(), open: Vec::new() },
                0,
            );
            master
        };
        let masters: Vec<_> = (0..jobs).map(start).collect();
        scheduler.take_actions();
        let last_requests = vec![ContainerId::MASTER; jobs as usize + 1];
        let mut cluster = Self { scheduler, running: Vec::new(), last_requests, rng: Rng::with_seed(0) };
        let share = nodes * SLOTS_PER_NODE as u32 / jobs - 1;
        for count in [share, BACKLOG] {
            masters.iter().for_each(|master| cluster.ask(*master, count));
        }
        cluster.take_launches();
        assert_eq!(cluster.running.len() as u32, share * jobs);
        cluster
    }

    fn ask(&mut self, master: ContainerId, count: u32) {
        let last = &mut self.last_requests[master.job.number as usize];
        let requests = (1..=count).map(|more| Request {
            number: *last + more,
            priority: 20,
            size: CONTAINER,
            near: Vec::new(),
        });
        let message = MasterMessage::Allocate { requests: requests.collect(), releases: Vec::new() };
        *last += count;
        self.scheduler.on_master(master, message, 0);
    }

    /// Gives the number of headrooms that were sent.
    fn take_launches(&mut self) -> usize {
        let mut headrooms = 0;
        for action in self.scheduler.take_actions() {
            match action {
                Action::Node(node, NodeCommand::Launch(launch)) => {
                    self.running.push((node, launch.container))
                }
                Action::Master(_, MasterCommand::Headroom(_)) => headrooms += 1,
                _ => {}
            }
        }
        headrooms
    }

    /// A container ends, anywhere. The next is granted, headroom is sent, and its job asks for one more.
    fn allocations_a_second(&mut self) -> f64 {
        let (started, full) = (Instant::now(), self.running.len());
        for _ in 0..ALLOCATIONS_PER_RUN {
            let (node, container) = self.running.swap_remove(self.rng.usize(..full));
            self.scheduler.on_node(
                &node,
                NodeMessage::Exited(container, Exit::new(ExitCause::Finished, "")),
                0,
            );
            assert!(self.take_launches() > 0 && self.running.len() == full);
            self.ask(self.running[full - 1].1.sibling(ContainerId::MASTER), 1);
        }
        f64::from(ALLOCATIONS_PER_RUN) / started.elapsed().as_secs_f64()
    }
}

fn main() {
    let Arguments { runs } = Arguments::parse();
    let mut clusters = CLUSTERS.map(|(nodes, jobs)| Cluster::full(nodes, jobs));
    // The first round mixes the jobs over the nodes.
    let round = |_| clusters.each_mut().map(Cluster::allocations_a_second);
    let rounds: Vec<_> = (0..=runs).map(round).collect();
    println!("nodes\tjobs\tmedian\tleast\tmost");
    for (at, (nodes, jobs)) in CLUSTERS.into_iter().enumerate() {
        let mut rates: Vec<_> = rounds[1..].iter().map(|round| round[at]).collect();
        rates.sort_by(f64::total_cmp);
        let (median, least, most) = (rates[rates.len() / 2], rates[0], rates[rates.len() - 1]);
        println!("{nodes}\t{jobs}\t{median:.0}\t{least:.0}\t{most:.0}");
    }
}

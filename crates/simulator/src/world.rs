//! The clock, the queue of events, and the bounds within which a run must end.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Arguments;

use fastrand::Rng;
use mr_core::Millis;
use mr_core::ids::{ContainerId, JobId, NodeId};

use crate::event::{Event, Peer, Process};
use crate::processes::{Am, Election, Link, Node, Rm, Task};
use crate::scenario::{Scenario, chance, pick};
use crate::store::Store;
use crate::verdict::JobRecord;
use crate::{Seen, Tally};

pub const HEARTBEAT: Millis = 1000;
/// Once faults have stopped, an attempt or a job must end this often, and all within the second bound.
const MAX_STALL: Millis = 45_000;
const MAX_RECOVERY: Millis = 900_000;
/// So many requests while no attempt ends are a livelock, such as of preemption and ramp-up.
const MAX_FRUITLESS_REQUESTS: u32 = 500;

pub struct World {
    pub now: Millis,
    pub rng: Rng,
    pub scenario: Scenario,
    pub tally: Tally,
    pub rm: Rm,
    /// None if there is only one RM.
    pub election: Option<Election>,
    pub store: Store,
    /// The processes that are alive.
    pub nodes: BTreeMap<NodeId, Node>,
    pub masters: BTreeMap<ContainerId, Am>,
    /// A restarted RM may grant a container again, before it hears of the first grant.
    pub tasks: BTreeMap<(ContainerId, NodeId), Task>,
    pub frozen: BTreeSet<Process>,
    /// What waits for a frozen process.
    pub held: Vec<Event>,
    pub links: BTreeMap<Peer, Link>,
    /// The jobs that the RM has ever accepted.
    pub jobs: BTreeMap<JobId, JobRecord>,
    pub is_healed: bool,
    unsubmitted: usize,
    last_progress: Millis,
    fruitless_requests: u32,
    /// By time, and then in the order in which they were planned.
    events: BTreeMap<(Millis, u64), Box<Event>>,
    planned: u64,
    is_traced: bool,
}

impl World {
    pub fn new(seed: u64, is_traced: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let scenario = Scenario::new(&mut rng);
        let mut world = Self {
            now: 0,
            rm: Rm::new(scenario.config.clone()),
            unsubmitted: pick(&mut rng, &[1, 1, 2, 3, 4, 6, 12]),
            rng,
            scenario,
            tally: Tally::default(),
            nodes: BTreeMap::new(),
            masters: BTreeMap::new(),
            tasks: BTreeMap::new(),
            links: BTreeMap::new(),
            election: None,
            store: Store::default(),
            frozen: BTreeSet::new(),
            held: Vec::new(),
            jobs: BTreeMap::new(),
            is_healed: false,
            last_progress: 0,
            fruitless_requests: 0,
            events: BTreeMap::new(),
            planned: 0,
            is_traced,
        };
        world.trace(format_args!("{:?}", world.scenario));
        let heals_at = world.scenario.heals_at;
        for node in world.scenario.nodes.keys().cloned().collect::<Vec<_>>() {
            let latest = if chance(&mut world.rng, 15) { heals_at } else { 0 };
            world.within(latest, Event::StartNode(node));
        }
        let latest = pick(&mut world.rng, &[500, heals_at / 2]);
        for _ in 0..world.unsubmitted {
            let plan = world.scenario.job(&mut world.rng);
            world.within(latest, Event::Submit(plan.into()));
        }
        if seed % 2 == 1 {
            world.begin_election();
        }
        world.plan_faults();
        world.at(heals_at, Event::Heal);
        world
    }

    pub fn run(mut self) -> Tally {
        self.tally.count(Seen::Runs);
        while !self.is_over() {
            self.step();
            self.tally.count(Seen::Steps);
            if self.is_healed {
                let stall = self.now - self.last_progress.max(self.scenario.heals_at);
                assert!(stall <= MAX_STALL, "nothing has ended for {stall} ms: {}", self.leftovers());
                let recovery = self.now - self.scenario.heals_at;
                assert!(
                    recovery <= MAX_RECOVERY,
                    "not over {recovery} ms after healing: {}",
                    self.leftovers()
                );
            }
        }
        self.jobs.iter().for_each(|(job, record)| record.check_remains(*job));
        self.tally
    }

    fn step(&mut self) {
        let (&(next, _), _) = self.events.first_key_value().expect("a healed node's heartbeats never end");
        let deadline = self.rm.scheduler.next_deadline().filter(|due| *due < next && self.rm_answers());
        if let Some(deadline) = deadline {
            self.now = self.now.max(deadline);
            self.follow_lease();
            if self.rm_answers() {
                self.feed_rm(|scheduler, now| scheduler.on_deadline(now));
            }
            return;
        }
        let (_, event) = self.events.pop_first().expect("it was just seen");
        self.now = next;
        self.follow_lease();
        self.dispatch(*event);
    }

    pub fn dispatch(&mut self, event: Event) {
        if self.must_wait(&event) {
            return self.held.push(event);
        }
        match event {
            Event::Submit(_) | Event::Undrain(_) if !self.rm_answers() => self.after(HEARTBEAT, event),
            Event::Submit(plan) => {
                self.unsubmitted -= 1;
                self.submit(plan);
            }
            Event::Fault(fault, target) => self.inflict(fault, target),
            Event::Wake(process) => self.wake(&process),
            Event::Cure(node) => self.set_problem(&node, None),
            Event::Undrain(node) => self.drain(&node, false),
            Event::StartRm => self.start_rm(),
            Event::Call(number, connection, call, sent) => self.answer_call(number, connection, call, sent),
            Event::Reply(number, connection, reply) => self.hear_reply(number, connection, reply),
            Event::Sync(master) => self.acknowledge_entries(master),
            Event::Reset(peer, connection) => self.reset(peer, connection),
            Event::Step(master, number) => self.take_step(master, number),
            Event::Heal => self.heal(),
            Event::StartNode(node) => self.start_node(node),
            Event::Connect(peer) => self.connect(peer),
            Event::Heartbeat(peer, connection) => self.heartbeat(peer, connection),
            Event::Deliver(peer, connection, packet) => self.deliver(peer, connection, *packet),
            Event::Exit(node, container, exit) => self.exit(&node, container, exit),
            Event::Work(container, node) => self.work(container, node),
            Event::Tell(master, input) => self.tell_job(master, input),
            Event::Tick(master) => self.tick(master),
        }
    }

    /// Every job has ended, and has left nothing on a node or at the RM.
    fn is_over(&self) -> bool {
        self.unsubmitted == 0
            && self.store.jobs.is_empty()
            && self.rm.is_up
            && self.nodes.values().all(|node| node.ledger.is_empty())
            && self.rm.scheduler.is_idle()
    }

    fn leftovers(&self) -> String {
        let waits = |job: &JobId| (job.to_string(), self.rm.scheduler.waiting_for(*job, self.now));
        let jobs: Vec<_> = self.store.jobs.keys().map(waits).collect();
        format!("the jobs wait for {jobs:?}, on {:?}", self.rm.scheduler.node_statuses(self.now))
    }

    pub fn record(&mut self, job: JobId) -> &mut JobRecord {
        self.jobs.get_mut(&job).expect("the job was accepted")
    }

    pub fn note_progress(&mut self) {
        (self.last_progress, self.fruitless_requests) = (self.now, 0);
    }

    pub fn note_request(&mut self) {
        self.fruitless_requests += 1;
        let count = self.fruitless_requests;
        assert!(count <= MAX_FRUITLESS_REQUESTS, "livelock: {count} requests, and no attempt has ended");
    }

    pub fn at(&mut self, time: Millis, event: Event) {
        self.planned += 1;
        self.events.insert((time, self.planned), event.into());
    }

    pub fn after(&mut self, delay: Millis, event: Event) {
        self.at(self.now + delay, event);
    }

    pub fn within(&mut self, longest: Millis, event: Event) {
        let delay = self.rng.u64(..=longest);
        self.after(delay, event);
    }

    pub fn trace(&self, line: Arguments<'_>) {
        if self.is_traced {
            println!("{:>4}.{:03} {line}", self.now / 1000, self.now % 1000);
        }
    }
}

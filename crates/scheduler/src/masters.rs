//! The RM's side of an AM's protocol: requests, grants, ends, the commit and the result.

use std::collections::BTreeMap;

use mr_core::Millis;
use mr_core::allocation::{Exit, ExitCause, MAX_OPEN_CONTAINERS, Request};
use mr_core::ids::{ContainerId, JobId};

use crate::application::Phase;
use crate::room::NodeKey;
use crate::*;

/// An AM that has missed more exits than this hears of the older ones as kills.
const MAX_RECENT_EXITS: usize = 1000;

impl Scheduler {
    /// Whether this AM is the one that speaks for its job.
    pub fn is_current(&self, master: ContainerId) -> bool {
        self.find_attempt(master.job).is_some_and(|attempt| {
            attempt.master == master && !matches!(attempt.phase, Phase::Stopping { .. })
        })
    }

    /// The numbers of the requests that are neither granted nor withdrawn, in order.
    pub fn outstanding_requests(&self, job: JobId) -> impl Iterator<Item = u32> {
        self.find_attempt(job).into_iter().flat_map(|attempt| attempt.requests.keys().copied())
    }

    pub fn on_master(&mut self, master: ContainerId, message: MasterMessage, now: Millis) {
        if !self.is_current(master) {
            return self.actions.push(Action::Master(master, MasterCommand::Dismiss));
        }
        let job = master.job;
        self.attempt(job).heard = now;
        match message {
            MasterMessage::Heartbeat => return self.send_headroom(job, false),
            MasterMessage::AttemptsEnded(ends) => {
                if !self.count_results(job, &ends, now) {
                    return self.send_headroom(job, false);
                }
            }
            MasterMessage::Attach { address, open } => self.attach(job, address, open, now),
            MasterMessage::Allocate { requests, releases } => {
                requests.into_iter().for_each(|request| self.request(job, request, now));
                releases.into_iter().for_each(|number| self.release(job, number));
            }
            MasterMessage::Avoid(nodes) => {
                self.attempt(job).avoided = nodes.iter().filter_map(|id| self.nodes.find(id)).collect();
            }
            MasterMessage::Listening(address) => self.attempt(job).address = Some(address),
            MasterMessage::RunsAlone => self.promise(job, Vec::new()),
            MasterMessage::Propose(proposal) => self.on_proposal(job, proposal, now),
            MasterMessage::Finish(outcome) => self.on_finish(job, outcome, now),
        }
        self.owed_headroom.insert(job);
        self.line_up(job, now);
        self.allocate(now);
    }

    fn attach(&mut self, job: JobId, address: String, mut open: Vec<OpenContainer>, now: Millis) {
        let attempt = self.attempt(job);
        let (master, node) = (attempt.master, attempt.node);
        if attempt.address.replace(address).is_none() {
            self.notify(Notice::JobStarted { master, node: self.nodes[node].id.clone() });
            self.set_timer(job);
        }
        let verdict = self.application(job).stored.verdict.clone();
        self.tell_master(job, MasterCommand::Attached(verdict));
        self.tell_phase(job);
        for node in self.application(job).lost_nodes.clone() {
            // A node that is back may hold new work. Any output that it did lose is missed when fetched.
            if self.nodes.find_live(&node).is_none() {
                self.tell_master(job, MasterCommand::NodeLost(node));
            }
        }
        let wanted: BTreeMap<_, _> = open
            .iter()
            .map(|open| (open.request.number, open.node.as_ref().map(|id| self.nodes.find(id))))
            .collect();
        let attempt = self.attempt(job);
        // If a grant was lost in a restart, its number was granted again on another node. The first one's exit is not the second's.
        let is_meant = |number, node| {
            wanted.get(&number).is_some_and(|heard| heard.is_none_or(|heard| heard == Some(node)))
        };
        let exits = attempt.recent_exits.iter().filter(|(number, node, _)| is_meant(*number, *node));
        let exits: BTreeMap<_, _> = exits.map(|(number, _, exit)| (*number, exit.clone())).collect();
        let held = attempt.requests.keys().chain(attempt.containers.keys()).copied();
        let unwanted: Vec<_> = held.filter(|number| !wanted.contains_key(number)).collect();
        unwanted.into_iter().for_each(|number| self.release(job, number));
        open.sort_by_key(|open| open.request.number);
        for OpenContainer { request, node: heard_of } in open {
            let (attempt, number) = (self.attempt(job), request.number);
            let is_news = number > attempt.highest_number && !exits.contains_key(&number);
            let home = attempt.containers.get(&number).map(|(home, _)| *home);
            if attempt.requests.contains_key(&number) {
                continue;
            }
            match (home, heard_of.map(|id| self.nodes.find(&id).filter(|key| self.nodes[*key].is_expected())))
            {
                (Some(_), Some(_)) => {}
                (Some(home), None) => self.tell_master(job, self.nodes[home].grant(number)),
                (None, None) if is_news => self.request(job, request, now),
                (None, Some(Some(node))) if is_news => {
                    self.inherit(job, number, self.normalise(request.size), node, now)
                }
                (None, _) => {
                    let unknown = || Exit::new(ExitCause::Killed, "it ended while its AM was away");
                    self.tell_master(
                        job,
                        MasterCommand::Ended(number, exits.get(&number).cloned().unwrap_or_else(unknown)),
                    );
                }
            }
        }
        let attempt = self.attempt(job);
        attempt.highest_number = wanted.into_keys().fold(attempt.highest_number, u32::max);
        attempt.is_inherited = false;
    }

    fn request(&mut self, job: JobId, request: Request, now: Millis) {
        let request = Request { size: self.normalise(request.size), ..request };
        let attempt = self.attempt(job);
        if request.number <= attempt.highest_number {
            return;
        }
        attempt.highest_number = request.number;
        if attempt.requests.len() >= MAX_OPEN_CONTAINERS {
            let reason = format!("the job's AM asked for more than {MAX_OPEN_CONTAINERS} containers at once");
            return self.abort(job, Outcome::new(FinalState::Failed, reason), now);
        }
        attempt.request_order.insert((request.priority, request.number));
        attempt.requests.insert(request.number, request.clone());
        let application = self.application(job);
        if !application.tasks.iter().any(|task| request.size.fits_in(task.size)) {
            let reason = format!("the job's AM asked for {}, more than the job declared", request.size);
            return self.abort(job, Outcome::new(FinalState::Failed, reason), now);
        }
        // The job does need containers, so what submission left unchecked is checked now.
        if std::mem::take(&mut application.may_run_alone) {
            let sizes = application.tasks.iter().map(|task| task.size).collect();
            match self.check_sizes(&self.applications[&job]) {
                Ok(()) => self.promise(job, sizes),
                Err(refusal) => {
                    let reason = format!("the job cannot run inside its AM, and {refusal}");
                    self.abort(job, Outcome::new(FinalState::Failed, reason), now);
                }
            }
        }
    }

    fn release(&mut self, job: JobId, number: u32) {
        let attempt = self.attempt(job);
        if number == ContainerId::MASTER {
            return;
        }
        if let Some(&(node, _)) = attempt.containers.get(&number) {
            let container = attempt.master.sibling(number);
            return self.stop(node, container);
        }
        attempt.withdraw(number);
        self.tell_master(job, MasterCommand::Ended(number, Exit::new(ExitCause::Killed, "released")));
    }

    pub(crate) fn grant_task(&mut self, job: JobId, node: NodeKey, now: Millis) {
        let attempt = self.attempt(job);
        let request =
            attempt.request_order.pop_first().and_then(|(_, number)| attempt.requests.remove(&number));
        let Request { number, size, .. } = request.expect("a job is in line only with a request");
        // The AM should hear of the container before the container calls it.
        self.tell_master(job, self.nodes[node].grant(number));
        self.start_container(job, number, size, node, now);
    }

    pub(crate) fn on_container_end(
        &mut self,
        container: ContainerId,
        node: NodeKey,
        exit: Exit,
        now: Millis,
    ) {
        let ContainerId { job, number, .. } = container;
        let Some(application) = self.applications.get_mut(&job) else { return };
        let Some(attempt) =
            application.attempt.as_mut().filter(|attempt| attempt.master.sibling(number) == container)
        else {
            return;
        };
        let Some(&(_, size)) = attempt.containers.get(&number).filter(|(home, _)| *home == node) else {
            return;
        };
        attempt.containers.remove(&number);
        attempt.used -= size;
        application.resource_seconds.change(now, |held| held - size);
        self.queues.all[application.queue].used -= size;
        if container.is_master() {
            if exit.cause == ExitCause::Failed {
                self.count_results(job, &[(self.nodes[node].id.clone(), false)], now);
            }
            self.on_master_exit(job, exit, now);
        } else {
            if attempt.recent_exits.len() == MAX_RECENT_EXITS {
                attempt.recent_exits.pop_front();
            }
            attempt.recent_exits.push_back((number, node, exit.clone()));
            self.tell_master(job, MasterCommand::Ended(number, exit));
        }
        if self.attempt(job).containers.is_empty() {
            self.end_attempt(job, now)
        } else {
            self.line_up(job, now)
        }
    }

    pub(crate) fn report_lost_node(&mut self, job: JobId, node: NodeKey) {
        let id = self.nodes[node].id.clone();
        let application = self.application(job);
        application.nodes.remove(&node);
        application.lost_nodes.insert(id.clone());
        if application.attempt.is_some() {
            self.tell_master(job, MasterCommand::NodeLost(id));
        }
    }

    pub(crate) fn tell_master(&mut self, job: JobId, command: MasterCommand) {
        let master = self.attempt(job).master;
        self.owed_headroom.insert(job);
        self.actions.push(Action::Master(master, command));
    }
}

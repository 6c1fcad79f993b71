//! The RM's side of a node's protocol: joining, health, launches, exits and loss.

use std::collections::BTreeSet;

use mr_core::Millis;
use mr_core::allocation::{Exit, ExitCause, UserIds};
use mr_core::ids::{ContainerId, JobId, NodeId};
use mr_core::resources::Resources;

use super::{Contact, Node, NodeKey};
use crate::*;

impl Scheduler {
    pub fn on_node(&mut self, id: &NodeId, message: NodeMessage, now: Millis) {
        let live = self.nodes.find_live(id);
        match (message, live) {
            (NodeMessage::Register(registration), _) => self.register(id, registration, now),
            (NodeMessage::Disconnected, None) => return,
            (_, None) => return self.actions.push(Action::Node(id.clone(), NodeCommand::Disconnect)),
            (NodeMessage::Heartbeat, Some(key)) => return self.nodes.get_mut(key).heard = now,
            (NodeMessage::Disconnected, Some(key)) => {
                self.nodes.update(key, |node| node.contact = Contact::Disconnected);
            }
            (NodeMessage::Exited(container, exit), Some(key)) => {
                self.nodes.get_mut(key).heard = now;
                self.tell_node(key, NodeCommand::Forget(container));
                self.take_back(key, container, exit, now);
            }
            (NodeMessage::Problem(problem), Some(key)) => self.set_problem(key, problem, now),
            (NodeMessage::Leaving, Some(key)) => {
                self.notify(Notice::NodeLeft { node: id.clone() });
                self.lose(key, "was stopped", now);
                self.tell_node(key, NodeCommand::Disconnect);
            }
        }
        self.allocate(now);
    }

    /// When another run of an NM, which is connected under this id, was last heard.
    pub fn rival_heard(&self, id: &NodeId, incarnation: u64) -> Option<Millis> {
        let node = &self.nodes[self.nodes.find_live(id)?];
        (node.is_connected() && node.incarnation != incarnation).then_some(node.heard)
    }

    /// The range of the nodes that isolate jobs, if one is known. That of a node that is up comes first.
    pub fn user_ids(&self) -> Option<UserIds> {
        let isolating = self.nodes.iter().filter(|node| node.user_ids.is_some());
        isolating.max_by_key(|node| (node.contact != Contact::Lost, node.heard))?.user_ids
    }

    /// A node other than this one that is connected, and has another range.
    pub fn clashing_ids(&self, id: &NodeId, own: UserIds) -> Option<(NodeId, UserIds)> {
        let others = self.nodes.iter().filter(|node| node.is_connected() && node.id != *id);
        others
            .filter_map(|node| Some((node, node.user_ids?)))
            .find(|(_, ids)| *ids != own)
            .map(|(node, ids)| (node.id.clone(), ids))
    }

    /// Gives the node no more containers, or undoes that. False if there is no such node.
    pub fn drain(&mut self, id: &NodeId, is_draining: bool, now: Millis) -> bool {
        let key = self.nodes.find(id);
        if key.is_none() && !self.drained.contains(id) {
            return false;
        }
        if is_draining {
            self.drained.insert(id.clone())
        } else {
            self.drained.remove(id)
        };
        self.actions.push(Action::Store(Stored::Drain(id.clone(), is_draining)));
        key.into_iter().for_each(|key| self.set_draining(key, is_draining, now));
        true
    }

    /// As `drain`, but only until the node next registers. False unless it is up.
    pub fn drain_until_restart(&mut self, id: &NodeId, now: Millis) -> bool {
        self.nodes.find_live(id).map(|key| self.set_draining(key, true, now)).is_some()
    }

    fn set_draining(&mut self, key: NodeKey, is_draining: bool, now: Millis) {
        self.nodes.update(key, |node| node.is_draining = is_draining);
        self.owed_headroom.extend(self.nodes[key].jobs.keys());
        self.on_capacity_change(now);
        self.allocate(now);
    }

    /// To its jobs, a node that becomes unhealthy is as good as lost. Removing them may free its disk.
    fn set_problem(&mut self, key: NodeKey, problem: Option<String>, now: Millis) {
        let before = self.nodes.update(key, |node| std::mem::replace(&mut node.problem, problem.clone()));
        if before.is_some() == problem.is_some() {
            return;
        }
        let has_problem = problem.is_some();
        self.notify(Notice::NodeHealth { node: self.nodes[key].id.clone(), problem });
        if has_problem {
            for container in self.nodes[key].containers.keys().copied().collect::<Vec<_>>() {
                self.stop(key, container);
            }
            for job in self.nodes[key].jobs.keys().copied().collect::<Vec<_>>() {
                self.report_lost_node(job, key);
                self.remove_job(key, job);
            }
        }
        self.on_capacity_change(now);
    }

    fn store_node(&mut self, key: NodeKey) {
        let Node { ref id, incarnation, capacity, user_ids, .. } = self.nodes[key];
        self.actions
            .push(Action::Store(Stored::Node(id.clone(), StoredNode { incarnation, capacity, user_ids })));
    }

    pub(crate) fn expect_node(&mut self, id: &NodeId, stored: StoredNode, now: Millis) {
        let key = self.nodes.find_or_add(id);
        self.nodes.set_user_ids(key, stored.user_ids);
        self.nodes.update(key, |node| {
            (node.incarnation, node.capacity, node.is_draining) =
                (stored.incarnation, stored.capacity, self.drained.contains(id));
            (node.contact, node.heard) = (Contact::Expected, now);
        });
        self.timers.insert((now + EXPIRY, Timer::Node(key)));
    }

    /// In order of id.
    pub fn node_statuses(&self, now: Millis) -> Vec<NodeStatus> {
        let status = |node: &Node| NodeStatus {
            id: node.id.clone(),
            rack: node.rack.clone(),
            is_lost: node.contact == Contact::Lost,
            capacity: node.capacity,
            used: node.used,
            containers: node.containers.len(),
            is_draining: node.is_draining,
            problem: node.problem.clone(),
            heard: node.heard,
            rest: node.failures.rest(),
            recent_failures: node.failures.recent(now),
            isolates_jobs: node.user_ids.is_some(),
            jobs: node.jobs.keys().filter(|job| self.find_attempt(**job).is_some()).count(),
        };
        let mut statuses: Vec<_> = self.nodes.iter().map(status).collect();
        statuses.sort_by(|a, b| a.id.cmp(&b.id));
        statuses
    }

    fn register(&mut self, id: &NodeId, registration: Registration, now: Millis) {
        let Registration { incarnation, rack, capacity, user_ids, containers, jobs, problem } = registration;
        let key = self.nodes.find_or_add(id);
        self.nodes.set_rack(key, rack);
        self.tell_node(key, NodeCommand::Registered);
        if self.nodes[key].contact != Contact::Lost && self.nodes[key].incarnation != incarnation {
            self.notify(Notice::NodeLost { node: id.clone(), reason: "it was restarted".into() });
            self.lose(key, "was restarted", now);
        }
        if self.nodes[key].contact == Contact::Lost {
            self.nodes.lost.retain(|lost| *lost != key);
            self.notify(Notice::NodeJoined { node: id.clone(), capacity });
            self.timers.insert((now + EXPIRY, Timer::Node(key)));
        }
        self.nodes.set_user_ids(key, user_ids);
        self.nodes.update(key, |node| {
            (node.incarnation, node.capacity, node.is_draining) =
                (incarnation, capacity, self.drained.contains(id));
            (node.contact, node.heard) = (Contact::Connected, now);
            node.jobs.values_mut().for_each(|has_launched| *has_launched = false);
        });
        for job in jobs {
            match self.applications.get_mut(&job) {
                Some(application) => {
                    application.nodes.insert(key);
                    self.nodes.note_folder(key, job);
                }
                None => self.tell_node(key, NodeCommand::RemoveJob(job)),
            }
        }
        self.store_node(key);
        self.resync_containers(key, containers, now);
        self.set_problem(key, problem, now);
        self.on_capacity_change(now);
    }

    fn resync_containers(&mut self, key: NodeKey, listed: Vec<(ContainerId, Resources)>, now: Millis) {
        let on_node: BTreeSet<_> = listed.iter().map(|(id, _)| *id).collect();
        for (id, size) in listed {
            // Nobody wants it, but it takes up room until it has exited.
            if !self.nodes[key].containers.contains_key(&id) && !self.adopt(id, size, key, now) {
                self.nodes.place(key, id, size, true, true);
            }
        }
        for (id, placed) in self.nodes[key].containers.clone() {
            match (on_node.contains(&id), placed.is_stopping) {
                (true, false) => {}
                (true, true) => self.tell_node(key, NodeCommand::Stop(id)),
                (false, false) if placed.is_inherited => {
                    self.take_back(
                        key,
                        id,
                        Exit::new(ExitCause::Killed, "it went while the RM was down"),
                        now,
                    );
                }
                (false, false) => self.send_launch(key, id, placed.size),
                (false, true) => {
                    self.take_back(key, id, Exit::new(ExitCause::Killed, "stopped before it started"), now);
                }
            }
        }
    }

    pub(crate) fn expire_node(&mut self, key: NodeKey, now: Millis) {
        let reason = format!("was silent for {} s", EXPIRY / 1000);
        self.notify(Notice::NodeLost { node: self.nodes[key].id.clone(), reason: format!("it {reason}") });
        self.lose(key, &reason, now);
        self.tell_node(key, NodeCommand::Disconnect);
    }

    fn lose(&mut self, key: NodeKey, reason: &str, now: Millis) {
        let jobs = self.nodes.update(key, |node| {
            (node.contact, node.problem) = (Contact::Lost, None);
            std::mem::take(&mut node.jobs)
        });
        self.nodes.lost.push_back(key);
        // A restart may have mended it.
        self.nodes.set_rest(key, None);
        self.actions.push(Action::Store(Stored::NodeGone(self.nodes[key].id.clone())));
        for job in jobs.into_keys() {
            self.report_lost_node(job, key);
        }
        let exit = Exit::new(ExitCause::Killed, format!("its node, {}, {reason}", self.nodes[key].id));
        while let Some(&container) = self.nodes[key].containers.keys().next() {
            self.take_back(key, container, exit.clone(), now);
        }
        self.on_capacity_change(now);
    }

    pub(crate) fn launch(&mut self, key: NodeKey, container: ContainerId, size: Resources) {
        self.nodes.place(key, container, size, false, false);
        self.send_launch(key, container, size);
    }

    fn send_launch(&mut self, key: NodeKey, container: ContainerId, size: Resources) {
        let is_first = self.nodes.get_mut(key).jobs.insert(container.job, true) != Some(true);
        let attempt = self.find_attempt(container.job).filter(|_| !container.is_master());
        let master_address = attempt.and_then(|attempt| attempt.address.clone()).unwrap_or_default();
        self.tell_node(key, NodeCommand::Launch(Launch { container, size, master_address, is_first }));
    }

    pub(crate) fn stop(&mut self, key: NodeKey, container: ContainerId) {
        if let Some(placed) = self.nodes.get_mut(key).containers.get_mut(&container)
            && !std::mem::replace(&mut placed.is_stopping, true)
        {
            self.tell_node(key, NodeCommand::Stop(container));
        }
    }

    pub(crate) fn stop_for_queue(&mut self, key: NodeKey, container: ContainerId) {
        self.nodes.get_mut(key).containers.entry(container).and_modify(|placed| placed.is_preempted = true);
        self.stop(key, container);
    }

    pub(crate) fn remove_job(&mut self, key: NodeKey, job: JobId) {
        self.nodes.get_mut(key).jobs.remove(&job);
        self.tell_node(key, NodeCommand::RemoveJob(job));
    }

    fn take_back(&mut self, key: NodeKey, container: ContainerId, exit: Exit, now: Millis) {
        if let Some(placed) = self.nodes.update(key, |node| node.remove(container)) {
            let preempted =
                || Exit::new(ExitCause::Killed, "it was preempted for a queue that was under its share");
            let exit = if placed.is_preempted { preempted() } else { exit };
            self.on_container_end(container, key, exit, now);
            if container.is_master() {
                self.unpark(now);
            }
        }
    }

    pub(crate) fn tell_node(&mut self, key: NodeKey, command: NodeCommand) {
        self.actions.push(Action::Node(self.nodes[key].id.clone(), command));
    }
}

//! Nodes on which attempts fail that succeed elsewhere. Such a node rests: it gets only work that no other can hold.

use std::collections::BTreeMap;

use mr_core::Millis;
use mr_core::ids::{JobId, NodeId};

use crate::failures::{JOBS_TO_REST, rest_after};
use crate::{NodeCommand, Notice, Scheduler, Timer};

impl Scheduler {
    /// Each end is a node, and whether the attempt succeeded. True if that has ended a rest.
    pub(crate) fn count_results(&mut self, job: JobId, ends: &[(NodeId, bool)], now: Millis) -> bool {
        let (mut failed, mut has_ended_rest) = (BTreeMap::new(), false);
        for (id, has_succeeded) in ends {
            let Some(key) = self.nodes.find(id) else { continue };
            *self.application(job).results.entry(id.clone()).or_default() |= has_succeeded;
            if !has_succeeded {
                *failed.entry(key).or_insert(0) += 1;
            } else if self.nodes.failures(key).blame.take().is_some_and(|(jobs, _)| jobs >= JOBS_TO_REST) {
                self.nodes.set_rest(key, None);
                self.notify(Notice::NodeRests { node: id.clone(), reason: None });
                self.tell_node(key, NodeCommand::Rest(None));
                has_ended_rest = true;
            }
        }
        for (key, attempts) in failed {
            self.nodes.failures(key).add(attempts.into(), now);
            self.tell_node(key, NodeCommand::Failures(job, attempts));
        }
        has_ended_rest
    }

    /// For a job that has ended. If it failed everywhere, the fault is its own.
    pub(crate) fn judge_nodes(&mut self, job: JobId, results: &BTreeMap<NodeId, bool>, now: Millis) {
        let has_worked = results.values().any(|has_succeeded| *has_succeeded);
        for (id, _) in results.iter().filter(|(_, has_succeeded)| has_worked && !**has_succeeded) {
            let Some(key) = self.nodes.find_live(id) else { continue };
            let failures = self.nodes.failures(key);
            let jobs = failures.blame.map_or(1, |(jobs, _)| jobs.saturating_add(1));
            failures.blame = Some((jobs, job));
            if jobs >= JOBS_TO_REST {
                self.nodes.set_rest(key, Some(now + rest_after(jobs)));
                self.timers.insert((now + rest_after(jobs), Timer::Rest(key)));
                let reason = self.nodes[key].failures.rest();
                self.notify(Notice::NodeRests { node: id.clone(), reason: reason.clone() });
                self.tell_node(key, NodeCommand::Rest(reason));
            }
        }
    }
}

//! Nodes on which attempts fail that succeed elsewhere. Such a node rests: it gets only work that no other can hold.

use std::collections::{BTreeMap, VecDeque};

use mr_core::Millis;
use mr_core::ids::{JobId, NodeId};
use mr_core::text::duration;

use crate::{NodeCommand, Notice, Scheduler, Timer};

/// A node rests once so many jobs in a row have had no success on it, and some elsewhere.
const JOBS_TO_REST: u32 = 3;
/// After a rest it is tried again. Each further job that fails on it doubles the next rest, so many times at most.
pub(crate) const FIRST_REST: Millis = 60_000;
const MAX_DOUBLINGS: u32 = 4;
const MINUTE: Millis = 60_000;
const RECENT_MINUTES: u64 = 60;

#[derive(Default)]
pub(crate) struct Failures {
    /// How many attempts have failed in each recent minute that had any.
    minutes: VecDeque<(u64, u64)>,
    /// How many jobs have blamed the node since its last success, and the latest of them.
    blame: Option<(u32, JobId)>,
    pub rests_until: Option<Millis>,
}

impl Failures {
    fn add(&mut self, attempts: u64, now: Millis) {
        self.minutes.retain(|(minute, _)| minute + RECENT_MINUTES > now / MINUTE);
        match self.minutes.back_mut() {
            Some((minute, count)) if *minute == now / MINUTE => *count += attempts,
            _ => self.minutes.push_back((now / MINUTE, attempts)),
        }
    }

    pub fn recent(&self, now: Millis) -> u64 {
        let recent = self.minutes.iter().filter(|(minute, _)| minute + RECENT_MINUTES > now / MINUTE);
        recent.map(|(_, count)| count).sum()
    }

    /// Why the node rests, if it does.
    pub fn rest(&self) -> Option<String> {
        let (jobs, last) = self.blame.filter(|_| self.rests_until.is_some())?;
        Some(format!(
            "it failed every attempt of {jobs} jobs that worked on other nodes, last of {last}; it is tried again after {}",
            duration(rest_after(jobs))
        ))
    }
}

fn rest_after(jobs: u32) -> Millis {
    FIRST_REST << jobs.saturating_sub(JOBS_TO_REST).min(MAX_DOUBLINGS)
}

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

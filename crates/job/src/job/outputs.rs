//! Map output that is lost, unreachable, damaged, or different the second time.

use mr_core::diagnostic::DiagnosticKind;
use mr_core::events::Cause;
use mr_core::ids::{AttemptId, NodeId, TaskId, TaskKind};

use super::Job;
use super::attempts::Ending;
use crate::messages::Action;
use crate::pool::Winner;

/// So many reduces must agree that a node is at fault, if that many are shuffling.
const QUORUM: usize = 3;
/// The others may have that output already and never complain, so this many complaints will do, even from one reduce.
const MAX_FAILED_FETCHES: u32 = 5;
/// Output that is gone or damaged this often will not get better.
const MAX_BAD_OUTPUTS: u32 = 10;

impl Job {
    /// `earlier` is the map's result before this one.
    pub(super) fn on_map_completed(&mut self, map: TaskId, earlier: Option<Box<Winner>>) {
        let digest = self.pool(map.kind).task(map).result.as_ref().and_then(|result| result.digest());
        if let Some(earlier) = earlier.filter(|earlier| earlier.digest() != digest) {
            self.rerun_readers(map, earlier.lost_at.unwrap_or(u64::MAX));
        }
        self.announce(map);
        if self.pool(map.kind).all_completed() {
            let now = self.now;
            let waiting = self
                .pool_mut(TaskKind::Reduce)
                .all_running_mut()
                .filter(|assigned| assigned.progress.is_shuffling);
            waiting.for_each(|assigned| assigned.working_since = now);
        }
    }

    pub(super) fn announce(&mut self, map: TaskId) {
        if let Some(result) = self.pool(map.kind).task(map).result.as_ref().filter(|_| self.has_reduces()) {
            let node = result.output.as_ref().map(|(node, _)| node.clone());
            self.actions.push(Action::MapOutput { attempt: result.attempt, node });
        }
    }

    /// Every reduce must read the same output of each map, or records would be lost or doubled.
    fn rerun_readers(&mut self, map: TaskId, lost_at: u64) {
        let cause = format!("map {} ran again and wrote other output", map.index);
        let reduces = self.pool(TaskKind::Reduce);
        let finished = reduces.tasks_with_results();
        let running: Vec<_> = reduces
            .running()
            .iter()
            .filter(|(_, assigned)| assigned.start_order <= lost_at)
            .map(|(id, _)| *id)
            .collect();
        for attempt in running {
            self.end_attempt(attempt, Ending::Killed(cause.clone()));
        }
        for task in finished {
            self.drop_result(task);
            self.start_over(task, false, (Cause::Retry, cause.clone()));
        }
    }

    pub(super) fn on_node_lost(&mut self, node: &NodeId) {
        let ending = || Ending::Killed("its node was lost, stopped or found unhealthy".into());
        let running = self.pools.iter().flat_map(|pool| pool.running());
        for attempt in
            running.filter(|(_, assigned)| assigned.node == *node).map(|(id, _)| *id).collect::<Vec<_>>()
        {
            self.end_attempt(attempt, ending());
        }
        if self.has_reduces() {
            let maps = self.pool(TaskKind::Map).results().map(|result| result.attempt);
            for map in maps.filter(|map| self.holder_of(*map).as_ref() == Some(node)).collect::<Vec<_>>() {
                self.lose_output(map, ending());
            }
        }
    }

    pub(super) fn on_fetch_failed(&mut self, reduce: AttemptId, map: AttemptId, gone: bool, cause: &str) {
        if !self.pool(TaskKind::Reduce).running().contains_key(&reduce) || self.holder_of(map).is_none() {
            return;
        }
        let shuffling = self
            .pool(TaskKind::Reduce)
            .running()
            .values()
            .filter(|assigned| assigned.progress.is_shuffling)
            .count();
        let complaints = self.complaints.entry(map).or_default();
        complaints.reduces.insert(reduce.task);
        complaints.fetches += 1;
        // In one process the output is an earlier AM's, and a failure would be the map's only one.
        if gone || self.config.own_node.is_some() {
            self.discard_output(map, format!("its output is gone: {cause}"));
        } else if complaints.reduces.len() >= QUORUM.min(shuffling)
            || complaints.fetches >= MAX_FAILED_FETCHES
        {
            self.lose_output(
                map,
                Ending::failed(DiagnosticKind::Failed, format!("reduces cannot fetch its output: {cause}")),
            );
        }
    }

    /// The damage may have come on the way, so the first time the reduce only fetches again.
    pub(super) fn on_bad_map_output(&mut self, reduce: AttemptId, map: AttemptId, cause: String) {
        self.end_attempt(reduce, Ending::Killed(cause.clone()));
        if self.holder_of(map).is_some() {
            let complaints = self.complaints.entry(map).or_default();
            complaints.checksums += 1;
            if complaints.checksums >= 2 {
                self.discard_output(map, cause);
            }
        }
    }

    /// The node that has this attempt's output, if that still stands.
    fn holder_of(&self, map: AttemptId) -> Option<NodeId> {
        let maps = self.pool(TaskKind::Map);
        if map.task.kind != TaskKind::Map || !maps.is_completed(map.task) {
            return None;
        }
        let result = maps.task(map.task).result.as_ref().filter(|result| result.attempt == map)?;
        result.output.as_ref().map(|(node, _)| node.clone())
    }

    fn discard_output(&mut self, map: AttemptId, cause: String) {
        let bad_outputs = &mut self.pool_mut(TaskKind::Map).task_mut(map.task).bad_outputs;
        *bad_outputs += 1;
        let ending = match *bad_outputs {
            MAX_BAD_OUTPUTS.. => Ending::failed(
                DiagnosticKind::Permanent,
                format!("{cause}\nhint: this was the {MAX_BAD_OUTPUTS}th time; check the nodes' disks"),
            ),
            _ => Ending::Killed(cause),
        };
        self.lose_output(map, ending);
    }

    fn lose_output(&mut self, map: AttemptId, ending: Ending) {
        let Some(node) = self.holder_of(map) else { return };
        if let Some(result) = &mut self.pools[TaskKind::Map as usize].task_mut(map.task).result {
            result.lost_at = Some(self.attempts_started);
        }
        self.complaints.remove(&map);
        self.actions.push(Action::MapOutputLost(map));
        self.replace(map, &node, None, ending);
    }
}

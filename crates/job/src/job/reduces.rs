//! Carrying out the reduce policy.

use mr_core::events::Cause;
use mr_core::ids::{AttemptId, TaskKind};
use mr_core::properties::PREEMPT_DELAY;
use mr_core::task::TaskState;
use mr_core::text::count;

use super::Job;
use super::attempts::Ending;
use crate::policy::{Situation, cover};

impl Job {
    pub(super) fn move_reduces(&mut self) {
        if !self.has_reduces() {
            return;
        }
        let situation = self.situation();
        self.slow_start_met = self.config.policy.has_started(&situation);
        let can_judge = match (situation.maps_scheduled, situation.maps_assigned) {
            (0, _) => true,
            // The room for the next map may be on its way back, from the last map or from a victim.
            (_, 0) => self.containers.is_settled(),
            _ => self.containers.headroom_is_current,
        };
        if !can_judge {
            return;
        }
        // Counting more maps than would preempt every reduce changes nothing.
        let enough = (situation.reduces_assigned * cover(situation.reduce_size, situation.map_size)).max(1);
        let waiting = |delay| {
            let queues = self.pool(TaskKind::Map).queues();
            let overdue =
                queues.flat_map(|queue| queue.take_while(|map| self.now.saturating_sub(map.since) > delay));
            overdue.take(enough as usize).count() as u64
        };
        let moves = self.config.policy.decide(&situation, waiting);
        for _ in 0..moves.up {
            if let Some(attempt) = self.pool_mut(TaskKind::Reduce).take_pending() {
                self.schedule(attempt, false, (Cause::RampUp, format!("ramp-up: {}", moves.reason)));
            }
        }
        self.ramp_down(moves.down as usize, &moves.reason);
        for victim in self.victims(moves.preempt as usize) {
            self.end_attempt(victim, Ending::Preempted(format!("preempted, as {}", moves.reason)));
        }
    }

    /// Completes "waiting for", when all that runs is reduces that lack a map. The RM cannot see that wait.
    pub fn waiting_for(&self) -> Option<String> {
        let [maps, reduces] = &self.pools;
        let is_starved =
            maps.running().is_empty() && !reduces.running().is_empty() && self.containers.is_settled();
        (is_starved && maps.scheduled() > 0).then(|| {
            format!(
                "room for a map: its reduces hold {}, and give way once the map is {} s old ({})",
                count(reduces.running().len() as u64, "container"),
                self.config.policy.preempt_delay / 1000,
                PREEMPT_DELAY.key()
            )
        })
    }

    fn situation(&self) -> Situation {
        let [maps, reduces] = &self.pools;
        let headroom = &self.containers.headroom;
        let sizes = self.config.kinds.each_ref().map(|kind| kind.size.rounded_up(headroom.memory_step_mb));
        Situation {
            maps: maps.counts().total.into(),
            maps_done: maps.counts().completed.into(),
            maps_scheduled: (maps.scheduled() + self.later_maps.len()) as u64,
            maps_assigned: maps.running().len() as u64,
            reduces_pending: reduces.pending() as u64,
            reduces_scheduled: reduces.scheduled() as u64,
            reduces_assigned: reduces.running().len() as u64,
            map_size: sizes[0],
            reduce_size: sizes[1],
            headroom: headroom.room + self.containers.coming_free(sizes),
            blocked: headroom.is_blocked,
            started: self.slow_start_met,
        }
    }

    /// Oldest request first, to the tail of the queue. A speculative twin is simply dropped.
    fn ramp_down(&mut self, count: usize, reason: &str) {
        let oldest: Vec<_> =
            self.pool(TaskKind::Reduce).queues().flatten().take(count).map(|reduce| reduce.attempt).collect();
        for attempt in oldest {
            self.pool_mut(TaskKind::Reduce).unschedule(attempt.task);
            if !self.pool(TaskKind::Reduce).has_live_attempt(attempt.task) {
                self.pool_mut(TaskKind::Reduce).add_pending(attempt, false);
            }
            self.record(attempt, TaskState::Pending, (Cause::RampDown, format!("ramp-down: {reason}")), None);
        }
    }

    /// Least advanced first; among equals, the last to start.
    fn victims(&self, count: usize) -> Vec<AttemptId> {
        if count == 0 {
            return Vec::new();
        }
        let mut running: Vec<_> = self.pool(TaskKind::Reduce).running().iter().collect();
        running.sort_by(|(_, a), (_, b)| {
            a.progress.fraction.total_cmp(&b.progress.fraction).then(b.start_order.cmp(&a.start_order))
        });
        running.into_iter().take(count).map(|(attempt, _)| *attempt).collect()
    }
}

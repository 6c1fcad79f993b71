//! When reduces are asked for, taken back and preempted: Hadoop's five rules, as one pure function.

use mr_core::Millis;
use mr_core::properties::kinds::Fraction;
use mr_core::properties::{self as keys, Properties};
use mr_core::resources::Resources;
use mr_core::text::count;

#[derive(Clone, Debug)]
pub(crate) struct Policy {
    pub slow_start: Fraction,
    ramp_up_limit: Fraction,
    preemption_limit: Fraction,
    pub preempt_delay: Millis,
    unconditional_delay: Option<Millis>,
}

/// A job at one moment. Scheduled and assigned count attempts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Situation {
    pub maps: u64,
    pub maps_done: u64,
    pub maps_scheduled: u64,
    pub maps_assigned: u64,
    pub reduces_pending: u64,
    pub reduces_scheduled: u64,
    pub reduces_assigned: u64,
    /// As the RM grants them.
    pub map_size: Resources,
    pub reduce_size: Resources,
    pub headroom: Resources,
    /// The RM cannot place the job's next request, whatever the headroom adds up to.
    pub blocked: bool,
    /// Slow start has been met once.
    pub started: bool,
}

/// One round's moves. It never goes both up and down.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Moves {
    pub up: u64,
    pub down: u64,
    pub preempt: u64,
    pub reason: String,
}

impl Policy {
    pub fn new(settings: &Properties) -> Self {
        let unconditional = u64::try_from(settings.get(&keys::UNCONDITIONAL_PREEMPT_DELAY)).ok();
        Self {
            slow_start: settings.get(&keys::SLOW_START),
            ramp_up_limit: settings.get(&keys::RAMP_UP_LIMIT),
            preemption_limit: settings.get(&keys::PREEMPTION_LIMIT),
            preempt_delay: Millis::from(settings.get(&keys::PREEMPT_DELAY)) * 1000,
            unconditional_delay: unconditional.map(|seconds| seconds.saturating_mul(1000)),
        }
    }

    pub fn has_started(&self, job: &Situation) -> bool {
        job.started || job.maps_done >= self.slow_start.ceil_of(job.maps)
    }

    /// `waiting(delay)` counts the scheduled maps that were asked for more than `delay` ago.
    pub fn decide(&self, job: &Situation, waiting: impl Fn(Millis) -> u64) -> Moves {
        if let Some(moves) = self.preempt(job, waiting) {
            return moves;
        }
        if job.reduces_pending == 0 || !self.has_started(job) {
            return Moves::default();
        }
        if job.maps_scheduled == 0 {
            let reason = format!("no map waits for a container, and {}", job.maps_done_text());
            return Moves { up: job.reduces_pending, reason, ..Moves::default() };
        }
        self.ramp(job)
    }

    fn preempt(&self, job: &Situation, waiting: impl Fn(Millis) -> u64) -> Option<Moves> {
        if job.maps_assigned > 0 || job.maps_scheduled == 0 {
            return None;
        }
        let (map, reduce) = (job.map_size, job.reduce_size);
        let waiting = |delay| if delay == 0 { job.maps_scheduled } else { waiting(delay) };
        let has_no_room = job.blocked || fit(job.headroom, reduce * job.reduces_scheduled, map) <= 0;
        let starved = match self.unconditional_delay.map_or(0, waiting) {
            0 if has_no_room => waiting(self.preempt_delay),
            overdue => overdue,
        };
        let limit = scale(job.total(), |whole| self.preemption_limit.floor_of(whole));
        let wanted = cover(map, reduce).max(cover(limit, reduce)).min(cover(map * starved, reduce));
        (starved > 0).then(|| Moves {
            up: 0,
            down: job.reduces_scheduled,
            preempt: wanted.min(job.reduces_assigned),
            reason: format!(
                "no map is running, {} (headroom: {}), and {} of {map} must run",
                if has_no_room { "there is no room for one" } else { "the unconditional delay has passed" },
                job.headroom,
                count(job.maps_scheduled, "map")
            ),
        })
    }

    fn ramp(&self, job: &Situation) -> Moves {
        let total = job.total();
        let live_maps = job.maps_scheduled + job.maps_assigned;
        let mut budget = scale(total, |whole| {
            let by_progress = u128::from(whole) * u128::from(job.maps_done) / u128::from(job.maps);
            self.ramp_up_limit.floor_of(whole).min(by_progress as u64)
        });
        if fit(total, budget, job.map_size) >= live_maps as i64 {
            budget = total - job.map_size * live_maps;
        }
        let live_reduces = job.reduces_scheduled + job.reduces_assigned;
        let change = fit(budget, job.reduce_size * live_reduces, job.reduce_size);
        let up = (change.max(0) as u64).min(job.reduces_pending);
        let down = ((-change).max(0) as u64).min(job.reduces_scheduled);
        if up == 0 && down == 0 {
            return Moves::default();
        }
        let reason = format!(
            "{}, so reduces may hold {budget} of the job's {total}; {live_reduces} are scheduled or assigned",
            job.maps_done_text()
        );
        Moves { up, down, preempt: 0, reason }
    }
}

impl Situation {
    /// What the job could hold, without its AM.
    fn total(&self) -> Resources {
        self.headroom + self.map_size * self.maps_assigned + self.reduce_size * self.reduces_assigned
    }

    fn maps_done_text(&self) -> String {
        format!("{} of {} maps are done", self.maps_done, self.maps)
    }
}

fn dimensions(size: Resources) -> [u64; 2] {
    [size.memory_mb, size.vcores]
}

fn scale(size: Resources, part_of: impl Fn(u64) -> u64) -> Resources {
    Resources::new(part_of(size.memory_mb), part_of(size.vcores))
}

/// How many of `unit` fit in `room - taken`, rounded toward zero. Negative if too much is taken.
fn fit(room: Resources, taken: Resources, unit: Resources) -> i64 {
    let [room, taken, unit] = [room, taken, unit].map(dimensions);
    (0..2)
        .filter_map(|at| (room[at] as i64 - taken[at] as i64).checked_div(unit[at] as i64))
        .min()
        .unwrap_or(0)
}

/// How many of `unit` it takes to add up to `amount`.
pub(crate) fn cover(amount: Resources, unit: Resources) -> u64 {
    let [amount, unit] = [amount, unit].map(dimensions);
    (0..2).filter(|at| unit[*at] > 0).map(|at| amount[at].div_ceil(unit[at])).max().unwrap_or(0)
}

#[cfg(test)]
mod tests;

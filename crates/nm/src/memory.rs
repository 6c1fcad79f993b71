//! Watching the resident memory of a container's processes.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use mr_core::properties::{AM_MEMORY_MB, MAP_MEMORY_MB, REDUCE_MEMORY_MB};
use mr_core::text::one_line;
use mr_os::{process_tree, usage};

use crate::task_user::TaskUser;

/// A container that ends sooner is never looked at.
const INTERVAL: Duration = Duration::from_millis(100);
/// On an overloaded machine a look waits for a core, and the looks of hundreds of containers would take all that is left.
/// So the next comes after this many times as long, up to Hadoop's interval.
const PAUSE_FOR_LOOK: u32 = 50;
const MAX_INTERVAL: Duration = Duration::from_secs(3);
const ADVICE_STEP_MB: u64 = 512;

pub struct MemoryWatch {
    leader: u32,
    limit_mb: u64,
    user: Option<TaskUser>,
    peak: Usage,
}

#[derive(Default)]
struct Usage {
    total_kb: u64,
    largest: Option<Process>,
}

struct Process {
    id: u32,
    name: String,
    kb: u64,
}

impl MemoryWatch {
    pub fn new(leader: u32, limit_mb: u64, user: Option<TaskUser>) -> Self {
        Self { leader, limit_mb, user, peak: Usage::default() }
    }

    pub async fn until_over_limit(&mut self) {
        let (leader, limit_kb) = (self.leader, self.limit_mb << 10);
        let (mut known, mut pause) = (BTreeSet::from([leader]), INTERVAL);
        while self.peak.total_kb <= limit_kb {
            tokio::time::sleep(pause).await;
            let (user, start) = (self.user.clone(), Instant::now());
            let look = move || {
                // The leader adopts orphans, so daemons are below it too.
                let tree = process_tree::with_descendants([leader]);
                // A process counts from its second look on: until it starts its program, a child of
                // `vfork` shows all its parent's memory as its own.
                (measure(&(&tree & &known), limit_kb, user.as_ref()), tree)
            };
            let usage;
            (usage, known) = tokio::task::spawn_blocking(look).await.unwrap_or_default();
            pause = pause_after(start.elapsed(), usage.total_kb, limit_kb);
            if usage.total_kb > self.peak.total_kb {
                self.peak = usage;
            }
        }
    }

    pub fn describe_excess(&self, is_master: bool) -> String {
        // A cgroup ends the container at its limit, between two looks.
        let (limit_mb, peak_mb) = (self.limit_mb, self.peak.total_kb.div_ceil(1024).max(self.limit_mb));
        let largest = self.peak.largest.as_ref().map_or(String::new(), |Process { id, name, kb }| {
            format!("; its largest process was {} (pid {id}), with {} MB", one_line(name), kb >> 10)
        });
        let advised = (2 * peak_mb).next_multiple_of(ADVICE_STEP_MB);
        let flag = |key| format!("-D {key}={advised}");
        let flags = if is_master {
            flag(AM_MEMORY_MB.key())
        } else {
            format!(
                "{} for a map, or {} for a reduce",
                flag(MAP_MEMORY_MB.key()),
                flag(REDUCE_MEMORY_MB.key())
            )
        };
        format!(
            "the container ran out of memory: it was ended at a peak of {peak_mb} MB resident, \
             and its limit is {limit_mb} MB{largest}\nhint: pass {flags}"
        )
    }
}

fn pause_after(look: Duration, used_kb: u64, limit_kb: u64) -> Duration {
    if used_kb > limit_kb / 8 { INTERVAL } else { (look * PAUSE_FOR_LOOK).clamp(INTERVAL, MAX_INTERVAL) }
}

/// Counts anonymous and shared memory, but no mapped files.
fn measure(ids: &BTreeSet<u32>, limit_kb: u64, user: Option<&TaskUser>) -> Usage {
    let mut usage = add_up(ids, usage::resident_kb);
    // Twice, since the shares grow under the count when a process ends meanwhile.
    for _ in 0..2 {
        if usage.total_kb > limit_kb {
            usage = TaskUser::act(user, || add_up(ids, usage::share_kb));
        }
    }
    usage
}

fn add_up(ids: &BTreeSet<u32>, kb_of: impl Fn(u32) -> Option<u64>) -> Usage {
    let sizes: Vec<_> = ids.iter().filter_map(|&id| Some((kb_of(id)?, id))).collect();
    let largest =
        sizes.iter().max().and_then(|&(kb, id)| Some(Process { id, name: usage::stat(id)?.comm, kb }));
    Usage { total_kb: sizes.iter().map(|(kb, _)| kb).sum(), largest }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slow_looks_are_spaced_out_only_for_a_container_that_is_far_below_its_limit() {
        let pause = |(look_ms, used)| pause_after(Duration::from_millis(look_ms), used, 1000).as_millis();
        assert_eq!([(1, 10), (10, 10), (500, 10), (500, 200)].map(pause), [100, 500, 3000, 100]);
    }

    #[test]
    fn the_failure_names_the_peak_the_limit_the_process_and_the_flag() {
        let largest = Some(Process { id: 7, name: "python3".into(), kb: 590 << 10 });
        let watch = MemoryWatch {
            user: None,
            leader: 1,
            limit_mb: 512,
            peak: Usage { total_kb: 600 << 10, largest },
        };
        assert_eq!(
            watch.describe_excess(true),
            "the container ran out of memory: it was ended at a peak of 600 MB resident, and its limit is 512 MB; \
             its largest process was python3 (pid 7), with 590 MB\nhint: pass -D yarn.app.mapreduce.am.resource.mb=1536"
        );
    }
}

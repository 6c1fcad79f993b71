//! What a task's commands do while they read and write nothing. Only Linux tells.

use mr_core::text::one_line;
use mr_os::process_tree::with_descendants;
use mr_os::usage::{self, Stat};

/// More clock ticks than this between two looks is work, and not just waking up.
const IDLE_TICKS: u64 = 2;

/// The looks that were taken since the task was last active.
#[derive(Debug, Default)]
pub(crate) struct Silence {
    activity: u64,
    looks: u64,
    busy_looks: u64,
    ticks: Option<u64>,
}

impl Silence {
    /// Takes a look, unless the task has been active, and sums up the looks so far.
    pub fn watch(&mut self, activity: u64, commands: impl IntoIterator<Item = u32>) -> Option<String> {
        if activity != self.activity {
            *self = Self { activity, ..Self::default() };
            return None;
        }
        let processes: Vec<_> = with_descendants(commands)
            .into_iter()
            .filter_map(usage::stat)
            .filter(|process| process.state != 'Z')
            .collect();
        let ticks = processes.iter().map(ticks_of).sum();
        let has_worked = self.ticks.replace(ticks).is_some_and(|before| ticks > before + IDLE_TICKS);
        self.looks += 1;
        self.busy_looks += u64::from(has_worked || processes.iter().any(is_running));
        Some(if self.busy_looks * 2 > self.looks {
            let busiest = processes.iter().max_by_key(|process| (is_running(process), ticks_of(process)))?;
            format!("`{}` was computing", one_line(&busiest.comm))
        } else {
            format!("`{}` was blocked, using next to no CPU", one_line(&processes.last()?.comm))
        })
    }
}

fn is_running(process: &Stat) -> bool {
    process.state == 'R'
}

/// With those of its children that have ended.
fn ticks_of(process: &Stat) -> u64 {
    process.utime + process.stime + (process.cutime + process.cstime).unsigned_abs()
}

//! The handle by which another thread watches a task and stops it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use mr_core::diagnostic::{Diagnostic, DiagnosticKind};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::silence::Silence;

/// How often a sleeping task shows that it is alive.
const SLEEP_STEP: Duration = Duration::from_millis(250);
const MAX_STATUS_CHARS: usize = 512;

#[derive(Debug, Default)]
pub struct Control {
    cancelled: AtomicBool,
    activity: AtomicU64,
    done: AtomicU64,
    total: AtomicU64,
    shared: Mutex<Shared>,
    silence: Mutex<Silence>,
    on_cancel: Condvar,
    first_record: OnceLock<Instant>,
}

#[derive(Debug, Default)]
struct Shared {
    status: String,
    /// Of running commands. Each leaves before its leader is reaped, so no id here has been reused.
    process_groups: Vec<Pid>,
}

impl Control {
    /// Kills the task's commands at once, and ends the task at its next block of data.
    pub fn cancel(&self) {
        let shared = self.shared();
        self.cancelled.store(true, Relaxed);
        shared.process_groups.iter().copied().for_each(kill_group);
        self.on_cancel.notify_all();
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Relaxed)
    }

    /// From 0 to 1.
    pub fn progress(&self) -> f32 {
        match self.total.load(Relaxed) {
            0 => 0.0,
            total => (self.done.load(Relaxed) as f32 / total as f32).min(1.0),
        }
    }

    /// Grows whenever the task reads or writes, or a command reports.
    pub fn activity(&self) -> u64 {
        self.activity.load(Relaxed)
    }

    /// When the task's code first gave a record.
    pub fn first_record(&self) -> Option<Instant> {
        self.first_record.get().copied()
    }

    #[cold]
    pub(crate) fn note_record(&self) {
        self.first_record.get_or_init(Instant::now);
    }

    pub fn status(&self) -> String {
        self.shared().status.clone()
    }

    /// Whether its commands have been computing or blocked since it was last active. To be called regularly.
    pub fn watch_silence(&self) -> Option<String> {
        let groups = self.shared().process_groups.clone();
        let leaders = groups.iter().map(|group| group.as_raw_nonzero().get() as u32);
        self.silence.lock().unwrap_or_else(PoisonError::into_inner).watch(self.activity(), leaders)
    }

    /// Fails as soon as the task is cancelled.
    pub fn sleep(&self, duration: Duration) -> Result<()> {
        let start = Instant::now();
        while let Some(left) = duration.checked_sub(start.elapsed()).filter(|left| !left.is_zero()) {
            let step = left.min(SLEEP_STEP);
            drop(self.on_cancel.wait_timeout_while(self.shared(), step, |_| !self.is_cancelled()));
            self.tick()?;
        }
        Ok(())
    }

    pub(crate) fn check(&self) -> Result<(), Diagnostic> {
        if self.is_cancelled() {
            return Err(Diagnostic::new(DiagnosticKind::Cancelled, "the task was stopped"));
        }
        Ok(())
    }

    /// Notes activity, and fails if the task is cancelled.
    pub fn tick(&self) -> Result<()> {
        self.activity.fetch_add(1, Relaxed);
        Ok(self.check()?)
    }

    pub(crate) fn start_progress(&self, total: u64) {
        self.done.store(0, Relaxed);
        self.total.store(total, Relaxed);
    }

    pub(crate) fn advance(&self, amount: u64) {
        self.done.fetch_add(amount, Relaxed);
    }

    pub(crate) fn complete_progress(&self) {
        self.done.store(u64::MAX, Relaxed);
        self.total.fetch_max(1, Relaxed);
    }

    /// It counts as activity.
    pub fn set_status(&self, status: &str) {
        self.activity.fetch_add(1, Relaxed);
        self.shared().status = status.trim().chars().take(MAX_STATUS_CHARS).collect();
    }

    /// If `cancel` came between the command's start and this call, it has missed the group.
    pub(crate) fn adopt_group(&self, group: Pid) {
        let mut shared = self.shared();
        shared.process_groups.push(group);
        if self.is_cancelled() {
            kill_group(group);
        }
    }

    /// Kills whatever is left of a group, if that has not been done yet.
    pub(crate) fn end_group(&self, group: Pid) {
        self.shared().process_groups.extract_if(.., |known| *known == group).for_each(kill_group);
    }

    /// For a worker that outlives the task.
    pub(crate) fn release_group(&self, group: Pid) {
        self.shared().process_groups.retain(|known| *known != group);
    }

    fn shared(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn kill_group(group: Pid) {
    // It fails only when nothing that we may kill is left.
    let _ = kill_process_group(group, Signal::KILL);
}

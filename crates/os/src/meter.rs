//! The CPU time and memory of this process together with all below it.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use crate::{process_tree, usage};

/// What has been used since the last reading.
pub struct Reading {
    pub cpu: Duration,
    pub peak_memory_kb: u64,
}

#[derive(Default)]
pub struct Meter(Mutex<State>);

#[derive(Default)]
struct State {
    cpu: Duration,
    /// The children that outlive a reading. The kernel adds a child's time to ours only once it is reaped.
    lasting: BTreeMap<u32, Duration>,
    /// The kernel's peaks since this process began: its own, and that of its largest reaped child.
    peaks_kb: [u64; 2],
    sampled_kb: u64,
}

impl Meter {
    /// For a process that has done other work before, such as a client.
    pub fn from_now() -> Self {
        let meter = Self::default();
        meter.read(&[]);
        meter
    }

    /// Only samples show what several processes hold at once.
    pub fn sample(&self) {
        let all = process_tree::with_descendants([std::process::id()]);
        let resident = all.into_iter().filter_map(usage::resident_kb).sum();
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        state.sampled_kb = state.sampled_kb.max(resident);
    }

    /// `lasting` are children that go on running. The readings' times add up to the whole, whichever threads take them.
    pub fn read(&self, lasting: &[u32]) -> Reading {
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        state.lasting.extend(lasting.iter().map(|id| (*id, Duration::ZERO)));
        state.lasting.retain(|id, cpu| cpu_of_child(*id).map(|now| *cpu = now).is_some());
        let ([own, reaped], ids) =
            ([libc::RUSAGE_SELF, libc::RUSAGE_CHILDREN].map(resource_usage), lasting.iter().copied());
        let total = state.cpu.max(own.0 + reaped.0 + state.lasting.values().sum());
        let peaks = [own.1, reaped.1];
        let new_peaks =
            peaks.into_iter().zip(state.peaks_kb).filter(|(now, before)| now > before).map(|(now, _)| now);
        let resident = ids.chain([std::process::id()]).filter_map(usage::resident_kb).sum();
        let peak_memory_kb = new_peaks.fold(state.sampled_kb.max(resident), u64::max);
        let cpu = total - state.cpu;
        (state.cpu, state.peaks_kb, state.sampled_kb) = (total, peaks, 0);
        Reading { cpu, peak_memory_kb }
    }
}

fn cpu_of_child(id: u32) -> Option<Duration> {
    let stat = usage::stat(id).filter(|stat| stat.ppid as u32 == std::process::id())?;
    let ticks = stat.utime + stat.stime + (stat.cutime + stat.cstime).unsigned_abs();
    Some(Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()))
}

/// CPU time, and peak memory in KB.
fn resource_usage(whose: libc::c_int) -> (Duration, u64) {
    // SAFETY: all zeros is a valid `rusage`, and the call only fills it in. `/proc` has neither the children's peak, nor
    // times finer than 10 ms.
    let used = unsafe {
        let mut used: libc::rusage = std::mem::zeroed();
        libc::getrusage(whose, &mut used);
        used
    };
    let time = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    let peak_kb = used.ru_maxrss as u64 / if cfg!(target_os = "macos") { 1024 } else { 1 };
    (time(used.ru_utime) + time(used.ru_stime), peak_kb)
}

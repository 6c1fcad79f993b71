//! The CPU time and memory that a job's attempts have used.

use mr_core::counters::{self, Counters};
use mr_core::ids::TaskKind;
use mr_proto::AttemptUsage;

#[derive(Clone, Copy, Debug, Default)]
pub struct UsageTotals {
    cpu_ms: u64,
    memory_bytes: u64,
    /// Of maps, and of reduces.
    peak_bytes: [u64; 2],
}

impl UsageTotals {
    pub fn add(&mut self, kind: TaskKind, usage: AttemptUsage) {
        self.cpu_ms = self.cpu_ms.saturating_add(usage.cpu_ms);
        self.memory_bytes = self.memory_bytes.saturating_add(usage.peak_memory_bytes);
        self.peak_bytes[kind as usize] = self.peak_bytes[kind as usize].max(usage.peak_memory_bytes);
    }

    pub fn add_to(&self, totals: &mut Counters) {
        let sums = [(counters::CPU_MS, self.cpu_ms), (counters::MEMORY_BYTES, self.memory_bytes)];
        let all = sums.into_iter().chain(counters::PEAK_MEMORY_BYTES.into_iter().zip(self.peak_bytes));
        all.filter(|(_, value)| *value > 0).for_each(|(counter, value)| totals.add(counter, value as i64));
    }
}

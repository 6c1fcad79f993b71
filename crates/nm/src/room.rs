//! How much of the node's disk may go to what no running job needs: logs, and the cache.

use mr_core::properties::{DISK_MIN_FREE_MB, Properties};
use mr_os::files::Space;

pub struct Room {
    max_bytes: u64,
    min_free_bytes: u64,
}

impl Room {
    pub fn new(max_mb: u32, properties: &Properties) -> Self {
        Self {
            max_bytes: u64::from(max_mb) << 20,
            min_free_bytes: u64::from(properties.get(&DISK_MIN_FREE_MB)) << 20,
        }
    }

    /// For files that take `total` now. They also give way to keep the node healthy, if that is enough.
    pub fn bytes(&self, total: u64, disk: Option<Space>) -> u64 {
        let Some(Space { used, free }) = disk.filter(|disk| disk.used + disk.free > 0) else {
            return self.max_bytes;
        };
        let while_healthy = (total + free).checked_sub(self.min_free_bytes).map(|spare| spare / 2);
        self.max_bytes.min((used + free) / 10).min(while_healthy.unwrap_or(u64::MAX))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_or_nearly_full_disk_leaves_less_room() {
        let room = |total, used, free| {
            Room { max_bytes: 1000, min_free_bytes: 100 }.bytes(total, Some(Space { used, free }))
        };
        assert_eq!(
            [room(0, 0, 50_000), room(0, 0, 3000), room(80, 2940, 60), room(10, 2940, 60)],
            [1000, 300, 20, 300]
        );
    }
}

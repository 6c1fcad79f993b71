//! How many tasks a local job runs at once.

use mr_core::properties::{LOCAL_MAPS, LOCAL_REDUCES, MAP_MEMORY_MB, Properties, REDUCE_MEMORY_MB};

/// Enough for the pipes of a chain of commands, the task's files and its connections to S3.
const FILES_FOR_EACH_TASK: u64 = 32;

pub fn local_map_slots(settings: &Properties) -> u64 {
    Machine::this().threads(settings)[0] as u64
}

pub struct Machine {
    cores: u64,
    memory_mb: u64,
    open_files: u64,
}

impl Machine {
    pub fn this() -> &'static Self {
        static THIS: std::sync::OnceLock<Machine> = std::sync::OnceLock::new();
        THIS.get_or_init(|| Self {
            cores: mr_os::process::cores() as u64,
            memory_mb: mr_os::usage::usable_memory_mb().unwrap_or(u64::MAX),
            open_files: mr_os::limits::raise_open_files(),
        })
    }

    /// For maps and for reduces. A number that the user sets is obeyed.
    pub fn threads(&self, settings: &Properties) -> [usize; 2] {
        // A map's buffers take half of its size at most, and a reduce's all of it.
        let sizes = [settings.get(&MAP_MEMORY_MB).div_ceil(2), settings.get(&REDUCE_MEMORY_MB)];
        [(&LOCAL_MAPS, sizes[0]), (&LOCAL_REDUCES, sizes[1])].map(|(limit, size_mb)| {
            let fitting = self
                .cores
                .min(self.memory_mb / u64::from(size_mb))
                .min(self.open_files / FILES_FOR_EACH_TASK);
            settings.get(limit).map_or(fitting.max(1), u64::from) as usize
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scarcest_resource_decides_unless_the_user_does() {
        let threads = |memory_mb, open_files, settings: &[(&str, &str)]| {
            Machine { cores: 256, memory_mb, open_files }
                .threads(&Properties::new(settings.to_vec()).unwrap())
        };
        assert_eq!(threads(1 << 20, 65_536, &[]), [256, 256]);
        assert_eq!(threads(4096, 65_536, &[]), [8, 4]);
        assert_eq!(threads(1 << 20, 1024, &[]), [32, 32]);
        assert_eq!(threads(100, 20, &[(LOCAL_MAPS.key(), "300")]), [300, 1]);
    }
}

//! How much of the machine the node offers.

use anyhow::{Context, Result};
use mr_core::properties::{NODE_MEMORY_MB, NODE_VCORES, Properties};
use mr_core::resources::Resources;

const MIN_RESERVE_MB: u64 = 256;
const MAX_RESERVE_MB: u64 = 8192;

pub fn offered(properties: &Properties) -> Result<Resources> {
    let memory_mb = match properties.get(&NODE_MEMORY_MB) {
        Some(megabytes) => megabytes.into(),
        None => less_reserve(
            mr_os::usage::usable_memory_mb()
                .context("cannot tell this machine's memory\nhint: pass --memory-mb")?,
        ),
    };
    let twice_the_cores = || 2 * mr_os::process::cores() as u64;
    Ok(Resources::new(memory_mb, properties.get(&NODE_VCORES).map_or_else(twice_the_cores, u64::from)))
}

/// A tenth is left to the system, the NM and the page cache.
fn less_reserve(memory_mb: u64) -> u64 {
    memory_mb - (memory_mb / 10).clamp(MIN_RESERVE_MB, MAX_RESERVE_MB).min(memory_mb / 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reserve_is_a_tenth_within_bounds() {
        assert_eq!([200, 2048, 16_000, 1_000_000].map(less_reserve), [100, 1792, 14_400, 991_808]);
    }
}

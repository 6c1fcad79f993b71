//! Whether a job is small enough to run inside its AM.

use mr_core::ids::TaskKind;
use mr_core::job::{master_size, task_size};
use mr_core::properties::{self as keys, Properties};
use mr_core::text::count;
use mr_proto::Condition;

/// What is known of a job once its splits are.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub maps: u32,
    pub input_bytes: u64,
    pub is_chain: bool,
}

/// Hadoop's seven conditions, in Hadoop's order. Each one's text states the fact, whichever way it went.
#[derive(Clone, Debug)]
pub struct Decision(pub [Condition; 7]);

impl Decision {
    pub fn new(settings: &Properties, shape: Shape) -> Self {
        let enabled = settings.get(&keys::UBER);
        let reduces = settings.get(&keys::REDUCES);
        let max_bytes = settings.get(&keys::UBER_MAX_BYTES).unwrap_or(settings.get(&keys::DFS_BLOCK_SIZE));
        let (master, map) = (master_size(settings), task_size(settings, TaskKind::Map));
        let reduce = if reduces == 0 { map } else { task_size(settings, TaskKind::Reduce) };
        let task = map.max(reduce);
        let memory_key =
            if reduce.memory_mb > map.memory_mb { &keys::REDUCE_MEMORY_MB } else { &keys::MAP_MEMORY_MB };
        let vcores_key = if reduce.vcores > map.vcores { &keys::REDUCE_VCORES } else { &keys::MAP_VCORES };
        let counted = |number: u64, noun, key, limit: u64| at_most(count(number, noun), number, key, limit);
        let sized =
            |key: &str, size: u64, limit_key, limit| at_most(format!("{key}={size}"), size, limit_key, limit);
        Self([
            Condition { holds: enabled, text: format!("{} is {enabled}", keys::UBER.key()) },
            counted(
                shape.maps.into(),
                "map",
                keys::UBER_MAX_MAPS.key(),
                settings.get(&keys::UBER_MAX_MAPS).into(),
            ),
            counted(
                reduces.into(),
                "reduce",
                keys::UBER_MAX_REDUCES.key(),
                settings.get(&keys::UBER_MAX_REDUCES).into(),
            ),
            counted(shape.input_bytes, "input byte", keys::UBER_MAX_BYTES.key(), max_bytes),
            sized(memory_key.key(), task.memory_mb, keys::AM_MEMORY_MB.key(), master.memory_mb),
            sized(vcores_key.key(), task.vcores, keys::AM_VCORES.key(), master.vcores),
            Condition {
                holds: !shape.is_chain,
                text: if shape.is_chain { "a chain job is never uber" } else { "it is not a chain job" }
                    .into(),
            },
        ])
    }

    pub fn is_uber(&self) -> bool {
        self.0.iter().all(|condition| condition.holds)
    }

    /// One line for the user. Sizes are beside the point for one who did not ask for uber.
    pub fn reason(&self) -> String {
        let [enabled, .., not_a_chain] = &self.0;
        let relevant: Vec<_> =
            if enabled.holds { self.0.iter().collect() } else { vec![enabled, not_a_chain] };
        let failed: Vec<_> = relevant.iter().filter(|one| !one.holds).map(|one| one.text.as_str()).collect();
        if failed.is_empty() {
            "all seven uber conditions hold".into()
        } else {
            format!("not uber: {}", failed.join("; "))
        }
    }
}

fn at_most(subject: String, value: u64, limit_key: &str, limit: u64) -> Condition {
    let holds = value <= limit;
    Condition {
        holds,
        text: format!("{subject} is {} {limit_key}={limit}", if holds { "within" } else { "over" }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BASE: Shape = Shape { maps: 2, input_bytes: 1000, is_chain: false };
    const ENABLE: &str = "mapreduce.job.ubertask.enable";
    const MAX_MAPS: &str = "mapreduce.job.ubertask.maxmaps";
    const MAX_REDUCES: &str = "mapreduce.job.ubertask.maxreduces";
    const REDUCES: &str = "mapreduce.job.reduces";
    const MAP_MB: &str = "mapreduce.map.memory.mb";
    const REDUCE_MB: &str = "mapreduce.reduce.memory.mb";
    const MAP_VCORES: &str = "mapreduce.map.cpu.vcores";

    fn decide(shape: Shape, settings: &[(&str, &str)]) -> Decision {
        Decision::new(&Properties::new([(ENABLE, "true")].iter().chain(settings).copied()).unwrap(), shape)
    }

    macro_rules! examples {
        ($($name:ident: $shape:expr, $settings:expr => $failed:expr;)+) => {$(
            #[test]
            fn $name() {
                let (decision, expected): (_, &[usize]) = (decide($shape, &$settings), &$failed);
                let failed: Vec<_> = (1..=7).filter(|number| !decision.0[number - 1].holds).collect();
                assert_eq!(failed, expected);
                assert_eq!(decision.is_uber(), expected.is_empty());
            }
        )+};
    }

    examples! {
        u01_not_enabled: BASE, [(ENABLE, "false")] => [1];
        u02_the_base_case_is_uber: BASE, [] => [];
        u03_f23_maxreduces_0_refuses_a_reduce: BASE, [(MAX_REDUCES, "0")] => [3];
        u04_maxmaps_can_be_lowered: BASE, [(MAX_MAPS, "1")] => [2];
        u05_f23_a_map_only_job_ignores_the_reduce_size:
            BASE, [(REDUCES, "0"), (REDUCE_MB, "2048"), ("mapreduce.reduce.cpu.vcores", "10")] => [];
        u06_nine_maps_pass: Shape { maps: 9, ..BASE }, [] => [];
        u07_ten_maps_do_not: Shape { maps: 10, ..BASE }, [] => [2];
        u08_two_reduces_do_not: BASE, [(REDUCES, "2")] => [3];
        u09_maxreduces_can_be_raised: BASE, [(REDUCES, "3"), (MAX_REDUCES, "3")] => [];
        u10_maxreduces_0_admits_a_map_only_job: BASE, [(REDUCES, "0"), (MAX_REDUCES, "0")] => [];
        u11_one_block_of_input_passes: Shape { input_bytes: 134217728, ..BASE }, [] => [];
        u12_one_byte_more_does_not: Shape { input_bytes: 134217729, ..BASE }, [] => [4];
        u13_tasks_as_large_as_the_am_pass: BASE, [(MAP_MB, "1536"), (REDUCE_MB, "1536")] => [];
        u14_a_larger_reduce_does_not: BASE, [(REDUCE_MB, "1537")] => [5];
        u15_a_map_with_more_vcores_than_the_am: BASE, [(MAP_VCORES, "2")] => [6];
        u16_an_am_with_as_many_vcores: BASE, [(MAP_VCORES, "2"), ("yarn.app.mapreduce.am.resource.cpu-vcores", "2")] => [];
        u17_a_chain_is_never_uber: Shape { is_chain: true, ..BASE }, [] => [7];
        u18_no_input_at_all: Shape { maps: 0, input_bytes: 0, ..BASE }, [] => [];
        u19_every_failed_condition_counts: Shape { maps: 10, ..BASE }, [(MAP_MB, "2048")] => [2, 5];
        maxbytes_follows_the_block_size_under_its_old_name: BASE, [("dfs.block.size", "999")] => [4];
    }

    #[test]
    fn the_reason_gives_each_failed_condition_with_its_numbers() {
        assert_eq!(
            decide(Shape { maps: 10, ..BASE }, &[(MAP_MB, "2048")]).reason(),
            "not uber: 10 maps is over mapreduce.job.ubertask.maxmaps=9; \
             mapreduce.map.memory.mb=2048 is over yarn.app.mapreduce.am.resource.mb=1536"
        );
    }
}

use super::*;

/// One round: the situation, the properties, and how long each scheduled map has waited.
struct Round {
    job: Situation,
    settings: Vec<(&'static str, &'static str)>,
    age: Millis,
}

/// Maps are (all, done, scheduled, assigned) and reduces (pending, scheduled, assigned). Only memory counts.
fn round(maps: [u64; 4], reduces: [u64; 3], headroom_mb: u64) -> Round {
    let job = Situation {
        maps: maps[0],
        maps_done: maps[1],
        maps_scheduled: maps[2],
        maps_assigned: maps[3],
        reduces_pending: reduces[0],
        reduces_scheduled: reduces[1],
        reduces_assigned: reduces[2],
        map_size: Resources::new(1024, 0),
        reduce_size: Resources::new(1024, 0),
        headroom: Resources::new(headroom_mb, 0),
        blocked: false,
        started: false,
    };
    Round { job, settings: Vec::new(), age: 1000 }
}

impl Round {
    fn with(mut self, change: impl FnOnce(&mut Situation)) -> Self {
        change(&mut self.job);
        self
    }

    fn set(mut self, key: &'static str, value: &'static str) -> Self {
        self.settings.push((key, value));
        self
    }

    fn large_reduces(self) -> Self {
        self.with(|job| job.reduce_size.memory_mb = 2048)
    }

    fn late_and_large(self) -> Self {
        self.large_reduces().set(SLOW_START, "0.2")
    }

    fn free_vcores(self, vcores: u64) -> Self {
        self.with(|job| (job.headroom.vcores, job.map_size.vcores, job.reduce_size.vcores) = (vcores, 1, 1))
    }

    fn aged(self, age: Millis) -> Self {
        Self { age, ..self }
    }

    fn moves(&self) -> Moves {
        let waiting = |delay| if self.age > delay { self.job.maps_scheduled } else { 0 };
        Policy::new(&Properties::new(self.settings.clone()).unwrap()).decide(&self.job, waiting)
    }
}

const SLOW_START: &str = "mapreduce.job.reduce.slowstart.completedmaps";
const LIMIT: &str = "yarn.app.mapreduce.am.job.reduce.preemption.limit";
const DELAY: &str = "mapreduce.job.reducer.preempt.delay.sec";
const UNCONDITIONAL: &str = "mapreduce.job.reducer.unconditional-preempt.delay.sec";

/// Each expects (the job's total in MB, up, down, preempted).
macro_rules! examples {
    ($($name:ident: $round:expr => $expected:expr;)+) => {$(
        #[test]
        fn $name() {
            let (round, moves) = ($round, $round.moves());
            assert_eq!((round.job.total().memory_mb, moves.up, moves.down, moves.preempt), $expected);
        }
    )+};
}

examples! {
    r01_nothing_before_slow_start: round([10, 1, 10, 2], [4, 0, 0], 100352).late_and_large() => (102400, 0, 0, 0);
    r02_slow_start_holds_with_every_map_assigned: round([10, 1, 0, 9], [4, 0, 0], 93184).late_and_large() => (102400, 0, 0, 0);
    r03_room_for_all_ramps_all_up: round([10, 3, 10, 2], [4, 0, 0], 100352).late_and_large() => (102400, 4, 0, 0);
    r04_over_budget_ramps_down: round([10, 3, 10, 2], [4, 3, 0], 8192).late_and_large() => (10240, 0, 1, 0);
    r05_assigned_reduces_count_against_the_budget: round([10, 3, 2, 2], [4, 3, 2], 4096).late_and_large() => (10240, 0, 2, 0);
    r06_short_of_vcores: round([10, 3, 10, 2], [4, 3, 0], 100352).late_and_large().free_vcores(3) => (102400, 0, 2, 0);
    r07_short_of_memory: round([10, 3, 10, 2], [4, 3, 0], 8192).late_and_large().free_vcores(98) => (10240, 0, 1, 0);
    r08_one_map_short_of_slow_start: round([100, 4, 76, 20], [30, 0, 0], 0) => (20480, 0, 0, 0);
    r09_the_first_reduce_at_slow_start: round([100, 5, 75, 20], [30, 0, 0], 0) => (20480, 1, 0, 0);
    r10_the_budget_follows_the_maps_done: round([100, 30, 52, 18], [28, 0, 2], 0) => (20480, 4, 0, 0);
    r11_the_ramp_up_limit_caps_it: round([100, 70, 16, 14], [24, 0, 6], 0) => (20480, 4, 0, 0);
    r12_reduces_take_what_the_maps_leave: round([100, 94, 2, 4], [20, 0, 10], 6144) => (20480, 4, 0, 0);
    r13_no_waiting_map_releases_all: round([100, 90, 0, 10], [20, 0, 10], 0) => (20480, 20, 0, 0);
    r14_a_job_without_maps: round([0, 0, 0, 0], [3, 0, 0], 0) => (0, 3, 0, 0);
    r15_ramp_down_spares_running_reduces: round([100, 20, 75, 5], [20, 2, 5], 0) => (10240, 0, 2, 0);
    r16_no_ramp_down_with_nothing_pending: round([100, 20, 75, 5], [0, 2, 5], 0) => (10240, 0, 0, 0);
    r17_rounding_is_toward_zero: round([100, 30, 65, 5], [5, 2, 0], 5120).large_reduces() => (10240, 0, 0, 0);
    r18_slow_start_1_waits_for_the_last_map: round([100, 99, 1, 0], [4, 0, 0], 4096).set(SLOW_START, "1.0") => (4096, 0, 0, 0);
    r19_slow_start_stays_met:
        round([100, 99, 1, 0], [4, 0, 0], 4096).set(SLOW_START, "1.0").with(|job| job.started = true) => (4096, 3, 0, 0);
    r20_a_starved_map_preempts: round([100, 99, 1, 0], [0, 0, 1], 0) => (1024, 0, 0, 1);
    r21_not_within_the_delay: round([100, 99, 1, 0], [0, 0, 1], 0).set(DELAY, "2").aged(1) => (1024, 0, 0, 0);
    r22_but_after_it: round([100, 99, 1, 0], [0, 0, 1], 0).set(DELAY, "2").aged(2001) => (1024, 0, 0, 1);
    r23_headroom_holds_preemption_off:
        round([100, 99, 1, 0], [0, 0, 1], 7168).set(DELAY, "4").set(UNCONDITIONAL, "2").aged(1) => (8192, 0, 0, 0);
    r24_until_the_unconditional_delay:
        round([100, 99, 1, 0], [0, 0, 1], 7168).set(DELAY, "4").set(UNCONDITIONAL, "2").aged(2001) => (8192, 0, 0, 1);
    r25_preemption_stops_at_its_limit: round([100, 80, 20, 0], [0, 3, 10], 0) => (10240, 0, 3, 5);
    r26_and_at_what_the_maps_need: round([100, 97, 3, 0], [0, 0, 10], 0) => (10240, 0, 0, 3);
    r27_room_for_one_map_is_always_freed:
        round([100, 80, 20, 0], [0, 0, 10], 0).set(LIMIT, "0").with(|job| job.map_size.memory_mb = 4096) => (10240, 0, 0, 4);
    r28_no_preemption_while_a_map_runs: round([100, 80, 19, 1], [0, 0, 10], 0).aged(999_000) => (11264, 0, 0, 0);
    r29_scheduled_reduces_use_up_headroom: round([100, 99, 1, 0], [0, 2, 4], 2048) => (6144, 0, 2, 1);
    r30_the_delay_is_strict: round([100, 99, 1, 0], [0, 0, 4], 2048).aged(300_000) => (6144, 0, 0, 0);
    r31_five_minutes_and_a_second: round([100, 99, 1, 0], [0, 0, 4], 2048).aged(301_000) => (6144, 0, 0, 1);
    r32_a_negative_delay_is_off: round([100, 99, 1, 0], [0, 0, 4], 2048).set(UNCONDITIONAL, "-1").aged(999_000) => (6144, 0, 0, 0);
    fragmented_headroom_is_no_room: round([100, 99, 1, 0], [0, 0, 4], 2048).with(|job| job.blocked = true) => (6144, 0, 0, 1);
}

#[test]
fn a_move_gives_its_numbers() {
    assert_eq!(
        round([100, 30, 52, 18], [28, 0, 2], 0).free_vcores(0).moves().reason,
        "30 of 100 maps are done, so reduces may hold 6144 MB and 6 vcores of the job's \
         20480 MB and 20 vcores; 2 are scheduled or assigned"
    );
}

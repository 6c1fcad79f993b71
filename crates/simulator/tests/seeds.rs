use mr_simulator::{Seen, run, run_many};

const SEEDS: u64 = 1500;

#[test]
fn many_seeds_keep_every_invariant_and_reach_every_interesting_case() {
    let tally = run_many(0, |seed| seed < SEEDS).unwrap_or_else(|failure| panic!("{failure}"));
    assert_eq!(tally[Seen::Runs], SEEDS);
    assert!(Seen::ALL.iter().all(|seen| tally[*seen] > 0), "something never happened:\n{tally}");
    assert!(tally[Seen::JobsSucceeded] > 2 * tally[Seen::JobsFailed], "faults drown the jobs:\n{tally}");
}

#[test]
fn one_number_replays_a_run() {
    let runs = || (0..10).map(|seed| run(seed, false).unwrap()).collect::<Vec<_>>();
    let first = runs();
    assert_eq!(first, runs());
    assert_ne!(first[0], first[1]);
}

/// They found a node that is lost while an AM recovers, a dismissed AM that a second restart took back, and two
/// containers of one number.
#[test]
fn seeds_that_have_failed_pass() {
    for seed in [1727, 11660, 40236] {
        run(seed, false).unwrap_or_else(|failure| panic!("{failure}"));
    }
}

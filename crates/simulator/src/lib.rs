//! Drives the state machines of the RM, the NMs and the AMs through a cluster that one number makes up, faults
//! and all. An invariant is an `assert!`, so it ends a run just as a panic in a state machine does.
//! Internal: only `mr-sdk` is a public API.

mod audit;
mod election;
mod event;
mod faults;
mod freezer;
mod master;
mod network;
mod node;
mod processes;
mod rm;
mod rm_checks;
mod scenario;
mod staging;
mod steps;
mod store;
mod tally;
mod task;
mod verdict;
mod world;

use std::fmt::{self, Display, Formatter};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{panic, thread};

pub use tally::{Seen, Tally};

#[derive(Debug)]
pub struct Failure {
    seed: u64,
    message: String,
}

impl Display for Failure {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { seed, message } = self;
        writeln!(f, "seed {seed} failed: {message}")?;
        write!(f, "hint: replay it with `cargo run -p mr-simulator --example simulate -- --seed {seed}`")
    }
}

/// With `is_traced`, it prints what happens.
pub fn run(seed: u64, is_traced: bool) -> Result<Tally, Failure> {
    panic::catch_unwind(|| world::World::new(seed, is_traced).run()).map_err(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str);
        let message = message.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
        Failure { seed, message: message.into() }
    })
}

/// Runs seeds from `first` up, on all cores, while `goes_on` accepts them. Fails with the lowest bad one.
pub fn run_many(first: u64, goes_on: impl Fn(u64) -> bool + Sync) -> Result<Tally, Failure> {
    let (next, lowest_bad) = (AtomicU64::new(first), AtomicU64::new(u64::MAX));
    let work = || -> Result<Tally, Failure> {
        let mut tally = Tally::default();
        loop {
            let seed = next.fetch_add(1, Relaxed);
            if seed > lowest_bad.load(Relaxed) || !goes_on(seed) {
                return Ok(tally);
            }
            tally += run(seed, false).inspect_err(|_| _ = lowest_bad.fetch_min(seed, Relaxed))?;
        }
    };
    thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        let (mut total, mut failures) = (Tally::default(), Vec::new());
        for worker in workers {
            match worker.join().expect("a run's panic is caught") {
                Ok(tally) => total += tally,
                Err(failure) => failures.push(failure),
            }
        }
        failures.into_iter().min_by_key(|failure| failure.seed).map_or(Ok(total), Err)
    })
}

//! Choosing where a job's tasks run.

use mr_core::ids::JobId;
use mr_core::job::JobSpec;
use mr_core::properties::FRAMEWORK;
use mr_core::task::{Plan, Split};
use mr_job::uber::{Decision, Shape};
use mr_proto::{Condition, Mode};
use tracing::info;

use crate::threads::Machine;

pub struct Choice {
    pub mode: Mode,
    pub reason: String,
    pub uber_conditions: Vec<Condition>,
    /// For maps and for reduces. None if the tasks run in containers.
    pub threads: Option<[usize; 2]>,
}

pub fn local(spec: &JobSpec) -> Choice {
    Choice {
        mode: Mode::Local,
        reason: format!("{} is local", FRAMEWORK.key()),
        uber_conditions: Vec::new(),
        threads: Some(Machine::this().threads(&spec.properties)),
    }
}

/// The maps whose results `--resume` keeps do not count.
pub fn on_cluster(job: JobId, spec: &JobSpec, plan: &Plan) -> Choice {
    let to_run = || plan.splits.iter().filter(|split| split.kept().is_none());
    let (maps, input_bytes) = (to_run().count() as u32, to_run().map(Split::input_bytes).sum());
    let decision = Decision::new(&spec.properties, Shape { maps, input_bytes, is_chain: spec.is_chain() });
    for failed in decision.0.iter().filter(|condition| !condition.holds) {
        info!(%job, "not uber: {}", failed.text);
    }
    Choice {
        mode: if decision.is_uber() { Mode::Uber } else { Mode::Containers },
        reason: decision.reason(),
        threads: decision.is_uber().then_some([1, 1]),
        uber_conditions: decision.0.into(),
    }
}

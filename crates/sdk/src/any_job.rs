//! A job with its types forgotten, and the checks that it passes before it runs.

use std::sync::Arc;

use mr_core::ids::TaskKind;
use mr_core::job::JobSpec;
use mr_core::properties::classes::{InputFormat, Partitioner};
use mr_core::properties::{INPUT_FORMAT, IS_CHAIN, PARTITIONER, REDUCES, current_key};
use mr_engine::Logic;

use crate::combiner::Combiner;
use crate::job::Common;
use crate::logic::Runnable;
use crate::{Format, Job, Key, Result, Stage, Value, bail, ensure};

/// A [`Job`] that can run, whatever its types. Every such job converts into one.
#[derive(Clone)]
pub struct AnyJob {
    pub(crate) common: Common,
    has_reducer: bool,
    has_combiner: bool,
    has_partitioner: bool,
    is_shuffled: bool,
    logic: Arc<dyn Logic>,
}

impl<S: Stage> From<Job<S>> for AnyJob {
    fn from(job: Job<S>) -> Self {
        Self::new(Runnable::new(job))
    }
}

impl AnyJob {
    pub(crate) fn new<K: Key + ?Sized, V: Value + ?Sized>(job: Runnable<K, V>) -> Self {
        let (common, map_only) = (job.common.clone(), job.stage.map_only.as_ref());
        Self {
            common,
            has_reducer: map_only.is_none(),
            has_partitioner: job.stage.shuffle.has_own_partitioner(),
            has_combiner: map_only.is_some_and(|mapped| !matches!(mapped.combiner, Combiner::None)),
            is_shuffled: map_only.is_none_or(|mapped| mapped.asks_for_shuffle()),
            logic: Arc::new(job),
        }
    }

    /// For `mr-am`, which also hosts streaming jobs.
    #[doc(hidden)]
    pub fn logic(&self) -> Arc<dyn Logic> {
        self.logic.clone()
    }

    /// Sets what [`Job::set`] was given, where the user has not.
    #[doc(hidden)]
    pub fn set_defaults(&self, spec: &mut JobSpec) -> Result<()> {
        self.common.defaults.iter().rev().try_for_each(|(key, value)| set_default(spec, key, value))
    }

    /// Sets the job's defaults. Errors are usage errors.
    pub(crate) fn prepare(&self, spec: &mut JobSpec) -> Result<()> {
        let name = &self.common.name;
        self.set_defaults(spec)?;
        if !self.is_shuffled && spec.properties.get(&PARTITIONER) != Partitioner::TotalOrder {
            set_default(spec, REDUCES.key(), "0")?;
        }
        if self.common.is_chain {
            set_default(spec, IS_CHAIN.key(), "true")?;
        }
        ensure!(
            self.has_reducer || !self.has_combiner,
            "{name} has a combiner but no reducer, so a key's results would stay apart\nhint: add .reduce()"
        );
        let reads_input = !matches!(self.common.format, Format::Rows { .. });
        spec.check_paths(name, reads_input, true)?;
        ensure!(
            !self.has_reducer || spec.reduces() > 0,
            "{name} has a reducer, so it cannot run with none\nhint: leave out -r 0"
        );
        ensure!(
            self.common.input_names.is_empty() || spec.properties.get(&INPUT_FORMAT) != InputFormat::Combine,
            "{name} has a mapper for each input, so their files cannot share a split\nhint: leave out {}",
            INPUT_FORMAT.key()
        );
        mr_engine::refuse_key_fields(name, &spec.properties)?;
        let of_properties =
            TaskKind::BOTH.map(|kind| mr_engine::set_by_properties(&spec.properties, kind)).concat();
        // Site files set Hadoop's own, which mean nothing here.
        let mut variables =
            spec.env.iter().chain(&of_properties).filter(|(name, _)| !name.starts_with("HADOOP_"));
        if let Some((variable, _)) = variables.next() {
            bail!(
                "the variable {variable:?} cannot be set for {name}, whose tasks may share a process\n\
                 hint: pass the value with -D, and read it with Task::property"
            );
        }
        ensure!(
            !self.has_partitioner || spec.properties.get(&PARTITIONER) != Partitioner::TotalOrder,
            "{name} has a partitioner of its own, so its parts cannot be in total order\nhint: leave out --total-order"
        );
        self.check_formats(spec)
    }

    /// Fails if the job's settings for its input and output do not go together.
    #[doc(hidden)]
    pub fn check_formats(&self, spec: &JobSpec) -> Result<()> {
        mr_engine::check_formats(self.common.format, &spec.properties)
    }
}

fn set_default(spec: &mut JobSpec, key: &str, value: &str) -> Result<()> {
    if spec.properties.text(current_key(key)).is_none() {
        spec.properties.set(key, value)?;
    }
    Ok(())
}

//! A job, and what can be said of it at any stage.

use std::process::ExitCode;
use std::sync::Arc;

use mr_core::ids::TaskKind;
use mr_core::job::JobSpec;
use mr_core::properties::classes::InputFormat;
use mr_core::properties::{INPUT_FORMAT, IS_CHAIN, REDUCES, current_key};
use mr_engine::Logic;

use crate::combiner::Combiner;
use crate::logic::Runnable;
use crate::writing::Form;
use crate::{Format, Key, Mapped, Reduced, Result, Value, bail, ensure};

/// A job, put together a stage at a time:
///
/// 1. [`Job::new`] names it.
/// 2. [`map`](Job::map), [`mapper`](Job::mapper), [`inputs`](Job::inputs) or [`map_blocks`](Job::map_blocks)
///    makes it [`Mapped`]. It can then [`combine`](Job::combine) and [`partition`](Job::partition).
/// 3. [`reduce`](Job::reduce), [`reducer`](Job::reducer) or [`reduce_sorted`](Job::reduce_sorted) makes it
///    [`Reduced`]. Without that it is map-only, unless it has a partitioner or `-r`.
/// 4. [`run`](Job::run) or [`test`](Job::test) runs it.
///
/// ```
/// let job = mr::Job::new("lengths")
///     .map(|line: &str, out| out.emit(&line.len(), &1))
///     .reduce(|len, ones, out: &mut mr::Output<usize, u64>| out.emit(len, &ones.sum()));
/// assert_eq!(job.test(["four", "a long one", "also"])?, [(4, 2), (10, 1)]);
/// # Ok::<_, mr::Error>(())
/// ```
#[must_use]
pub struct Job<S = Start> {
    pub(crate) common: Common,
    pub(crate) stage: S,
}

#[derive(Clone)]
pub(crate) struct Common {
    pub name: String,
    pub defaults: Vec<(String, String)>,
    pub format: Format,
    pub form: Form,
    pub input_names: Vec<String>,
    pub is_chain: bool,
}

/// The stage of a [`Job`] that has no mapper yet.
pub struct Start;

/// A stage at which a [`Job`] can run: [`Mapped`] or [`Reduced`].
pub trait Stage {
    /// The keys of the job's output.
    type Key: Key + ?Sized;
    /// The values of the job's output.
    type Value: Value + ?Sized;

    #[doc(hidden)]
    fn complete(self) -> Reduced<Self::Key, Self::Value>;
}

impl<K: Key + ?Sized, V: Value + ?Sized> Stage for Mapped<K, V> {
    type Key = K;
    type Value = V;

    fn complete(self) -> Reduced<K, V> {
        assert!(!self.mappers.is_empty(), "`inputs()` needs a `map_input` after it");
        Reduced::identity(self)
    }
}

impl<K: Key + ?Sized, V: Value + ?Sized> Stage for Reduced<K, V> {
    type Key = K;
    type Value = V;

    fn complete(self) -> Self {
        self
    }
}

impl Job {
    /// The name is what `mr-client list` shows.
    pub fn new(name: &str) -> Self {
        let (defaults, input_names) = Default::default();
        let common = Common {
            name: name.into(),
            defaults,
            format: Format::Lines,
            form: Form::Text,
            input_names,
            is_chain: false,
        };
        Self { common, stage: Start }
    }
}

impl<S> Job<S> {
    pub(crate) fn advance<Next>(self, next: impl FnOnce(S) -> Next) -> Job<Next> {
        Job { common: self.common, stage: next(self.stage) }
    }

    /// Sets a property, of `mr` or of your own, unless the user sets it with `-D` or a flag.
    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.common.defaults.push((key.into(), value.to_string()));
        self
    }

    /// The number of reduce tasks, unless the user passes `-r`.
    pub fn reducers(self, count: u32) -> Self {
        self.set(REDUCES.key(), count)
    }

    /// Writes each record as a line of JSON: `[key, value]`, or only one of them if the other is `()`. The next
    /// job's mapper can take such lines as `&(K, V)`. JSON has no NaN or infinity, which become `null`.
    pub fn json_lines(mut self) -> Self {
        self.common.form = Form::JsonLines;
        self
    }

    /// Writes keys and values back to back, with no tab and no line end.
    pub fn raw_output(mut self) -> Self {
        self.common.form = Form::Raw;
        self
    }
}

impl<S: Stage> Job<S> {
    /// Does what the command line says, which has the flags of `mr-client submit`. On a cluster the same program
    /// runs the job's tasks, so `main` should do nothing but build the job and call this.
    pub fn run(self) -> ExitCode {
        crate::program::run_one(self.into())
    }

    pub(crate) fn runnable(self) -> Runnable<S::Key, S::Value> {
        Runnable { common: self.common, stage: self.stage.complete(), tap: None }
    }
}

/// A [`Job`] that can run, whatever its types. Every such job converts into one.
#[derive(Clone)]
pub struct AnyJob {
    pub(crate) name: String,
    pub(crate) input_names: Vec<String>,
    common: Common,
    has_reducer: bool,
    has_combiner: bool,
    is_shuffled: bool,
    logic: Arc<dyn Logic>,
}

impl<S: Stage> From<Job<S>> for AnyJob {
    fn from(job: Job<S>) -> Self {
        Self::new(job.runnable())
    }
}

impl AnyJob {
    pub(crate) fn new<K: Key + ?Sized, V: Value + ?Sized>(job: Runnable<K, V>) -> Self {
        let (common, map_only) = (job.common.clone(), job.stage.map_only.as_ref());
        Self {
            name: common.name.clone(),
            input_names: common.input_names.clone(),
            common,
            has_reducer: map_only.is_none(),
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
        let name = &self.name;
        self.set_defaults(spec)?;
        if !self.is_shuffled {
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
            self.input_names.is_empty() || spec.properties.get(&INPUT_FORMAT) != InputFormat::Combine,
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
        mr_engine::check_output_codec(&spec.properties)
    }
}

fn set_default(spec: &mut JobSpec, key: &str, value: &str) -> Result<()> {
    if spec.properties.text(current_key(key)).is_none() {
        spec.properties.set(key, value)?;
    }
    Ok(())
}

//! A job, and what can be said of it at any stage.

use mr_core::properties::REDUCES;

use crate::Format;
use crate::writing::Form;

/// A job, put together a stage at a time:
///
/// 1. [`Job::new`] names it.
/// 2. [`map`](Job::map), [`mapper`](Job::mapper), [`inputs`](Job::inputs) or [`map_blocks`](Job::map_blocks)
///    makes it [`Mapped`](crate::Mapped). It can then [`combine`](Job::combine) and [`partition`](Job::partition).
/// 3. [`reduce`](Job::reduce), [`reducer`](Job::reducer) or [`reduce_sorted`](Job::reduce_sorted) makes it
///    [`Reduced`](crate::Reduced). Without that it is map-only, unless it has a partitioner or `-r`.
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

/// What does not depend on the types of a job's keys and values.
#[derive(Clone)]
pub(crate) struct Common {
    pub name: String,
    pub defaults: Vec<(String, String)>,
    pub format: Format,
    pub form: Form,
    pub input_names: Vec<String>,
    pub is_chain: bool,
    pub best_split_bytes: Option<u64>,
}

/// The stage of a [`Job`] that has no mapper yet.
pub struct Start;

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
            best_split_bytes: None,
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

    /// For a built-in job whose output cannot show how its work was shared out.
    #[doc(hidden)]
    pub fn on_all_cores(mut self, best_split_bytes: u64) -> Self {
        self.common.best_split_bytes = Some(best_split_bytes);
        self
    }

    /// Writes keys and values back to back, with no tab and no line end.
    pub fn raw_output(mut self) -> Self {
        self.common.form = Form::Raw;
        self
    }
}

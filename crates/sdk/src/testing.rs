//! Running a job on a few lines, in the real engine, one task at a time.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use mr_core::ids::JobId;
use mr_core::job::{JobSpec, Program, check_file_name};
use mr_core::location::Location;
use mr_core::properties::{INPUT_NAMES, Properties};
use mr_engine::{Control, Standalone, plan};

use crate::logic::Runnable;
use crate::{AnyJob, Job, Result, Stage, ensure};

/// What [`Job::test`] runs a job on. A plain list of lines converts into one.
///
/// ```
/// let job = mr::Job::new("grep").map(|line: &str, out: &mut mr::Output<str, ()>| {
///     if line.contains(&out.task().args()[0]) { out.emit(line, &()) } else { Ok(()) }
/// });
/// assert_eq!(job.test(mr::Test::from(["fig", "pear"]).arg("ea"))?, [("pear".to_owned(), ())]);
/// # Ok::<_, mr::Error>(())
/// ```
#[derive(Default)]
#[must_use]
pub struct Test {
    inputs: Vec<(String, Vec<u8>)>,
    args: Vec<String>,
    properties: Vec<(String, String)>,
    files: Vec<(String, Vec<u8>)>,
}

impl<Lines: IntoIterator<Item: AsRef<[u8]>>> From<Lines> for Test {
    fn from(lines: Lines) -> Self {
        Self::new().input("input", lines)
    }
}

impl Test {
    /// A test with no input yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an input, which gets a map of its own. The name matters only to a job with [`Job::inputs`].
    pub fn input(mut self, name: &str, lines: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        let text = lines.into_iter().flat_map(|line| [line.as_ref(), b"\n"].concat());
        self.inputs.push((name.into(), text.collect()));
        self
    }

    /// Adds one of the job's own arguments.
    pub fn arg(mut self, arg: &str) -> Self {
        self.args.push(arg.into());
        self
    }

    /// Sets a property, as `-D` does.
    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.properties.push((key.into(), value.to_string()));
        self
    }

    /// Ships a file with this content, as `--file` does.
    pub fn file(mut self, name: &str, content: impl AsRef<[u8]>) -> Self {
        self.files.push((name.into(), content.as_ref().into()));
        self
    }

    fn lay_out(self, name: &str, root: &Path) -> Result<JobSpec> {
        for (name, content) in &self.files {
            check_file_name(name)?;
            let path = root.join("files").join(name);
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::write(path, content)?;
        }
        let mut inputs = Vec::new();
        for (number, (_, content)) in self.inputs.iter().enumerate() {
            let path = root.join(format!("input-{number}"));
            fs::write(&path, content)?;
            inputs.push(Location::File(path));
        }
        let mut properties = Properties::new(self.properties)?;
        let names: Vec<_> = self.inputs.iter().map(|(name, _)| name.as_str()).collect();
        properties.set(INPUT_NAMES.key(), names.join(","))?;
        let program = Program::Native { name: name.into(), args: self.args };
        let output = Some(Location::File(root.join("out")));
        Ok(JobSpec { program, inputs, output, env: Vec::new(), properties, client: Default::default() })
    }
}

type Owned<T> = <T as ToOwned>::Owned;
type Records<S> = Vec<(Owned<<S as Stage>::Key>, Owned<<S as Stage>::Value>)>;

impl<S: Stage<Value: ToOwned>> Job<S> {
    /// Runs the job on some lines, or on a [`Test`], and gives the records of its parts in order. Named outputs are
    /// dropped. It leaves no file behind.
    pub fn test(self, test: impl Into<Test>) -> Result<Records<S>>
    where
        Records<S>: Send,
    {
        let (records, mut runnable) = (Arc::<Mutex<Records<S>>>::default(), Runnable::new(self));
        let kept = records.clone();
        runnable.observer = Some(Box::new(move |key, value| {
            let record = (key.to_owned(), value.to_owned());
            kept.lock().unwrap_or_else(PoisonError::into_inner).push(record);
        }));
        let (job, root) = (AnyJob::new(runnable), tempfile::tempdir()?);
        let test: Test = test.into();
        let given: BTreeSet<_> = test.inputs.iter().map(|(name, _)| name).collect();
        let wanted: BTreeSet<_> = job.common.input_names.iter().collect();
        ensure!(
            wanted.is_empty() || given == wanted,
            "the job has the inputs {wanted:?}, and the test {given:?}"
        );
        let mut spec = test.lay_out(&job.common.name, root.path())?;
        job.prepare(&mut spec)?;
        let (logic, job, folder) = (&*job.logic(), JobId { cluster: 1, number: 1 }, root.path());
        let plan = &plan(logic, &spec, job, folder)?;
        plan.apply_to(&mut spec.properties)?;
        Standalone { job, spec: &spec, logic, plan, folder, staging: None }.run(&Control::default())?;
        Ok(std::mem::take(&mut *records.lock().unwrap_or_else(PoisonError::into_inner)))
    }
}

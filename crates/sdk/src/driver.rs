//! Running a program's jobs, one after another.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use mr_command::{Failure, Session, Step};
use mr_core::counters::Counters;
use mr_core::job::Program;
use mr_core::properties::INPUT_NAMES;

use crate::{AnyJob, Error, Result, anyhow, bail, ensure};

/// What the closure of [`Program::run`](crate::Program::run) runs jobs with. The flags of the
/// command line apply to every job, except for `-i` and `-o`.
pub struct Driver {
    pub(crate) jobs: &'static [AnyJob],
    pub(crate) args: Vec<String>,
    pub(crate) session: Session,
}

/// A job that is being given its paths and properties, from [`Driver::job`].
///
/// A path may also be a `cluster:///` or `s3://` one, and an input a folder or a glob.
#[must_use = "a job does nothing until it is run"]
pub struct JobRun<'a> {
    driver: &'a mut Driver,
    name: String,
    inputs: Vec<Input>,
    output: Option<OsString>,
    settings: Vec<(String, String)>,
}

/// What a job that has succeeded tells.
#[derive(Clone, Debug)]
pub struct Outcome {
    counters: Counters,
}

type Input = (Option<String>, OsString);

/// An error that ends the program with the status of bad usage.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Usage(String);

fn usage(error: Error) -> Error {
    Usage(format!("{error:#}")).into()
}

impl Driver {
    /// Each `-i`, as it was typed.
    pub fn inputs(&self) -> Vec<PathBuf> {
        self.session.flags().input.iter().map(Into::into).collect()
    }

    /// The `-o`, as it was typed. It is an error if there was none.
    pub fn output(&self) -> Result<PathBuf> {
        self.session.flags().output.as_ref().map(Into::into).ok_or_else(|| {
            usage(anyhow!(
                "this program needs an output\nhint: add -o DIR, naming a folder that does not exist yet"
            ))
        })
    }

    /// The words of the command line that belong to no flag, and those after `--`. Tasks get them too.
    pub fn args(&self) -> &[String] {
        &self.args
    }

    /// A place for one job's output that later jobs read. It is removed when the program ends.
    ///
    /// The same name gives the same place. On a cluster it is in the cluster's store, so only jobs
    /// can open it.
    pub fn scratch(&self, name: &str) -> PathBuf {
        self.session.scratch(name)
    }

    /// Begins a run of the job of this name. A job may run any number of times.
    pub fn job(&mut self, name: &str) -> JobRun<'_> {
        JobRun { driver: self, name: name.into(), inputs: Vec::new(), output: None, settings: Vec::new() }
    }
}

impl JobRun<'_> {
    /// Adds an input. For a job with named inputs it is `NAME=PATH`, as with `-i`.
    pub fn input(self, path: impl AsRef<Path>) -> Self {
        self.inputs([path])
    }

    /// Adds each as [`JobRun::input`] does.
    pub fn inputs(mut self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        self.inputs.extend(paths.into_iter().map(|path| (None, path.as_ref().into())));
        self
    }

    /// Adds an input for the job's mapper of this name.
    pub fn named_input(mut self, name: &str, path: impl AsRef<Path>) -> Self {
        self.inputs.push((Some(name.into()), path.as_ref().into()));
        self
    }

    /// Sets the folder to write, which must not exist.
    pub fn output(self, path: impl AsRef<Path>) -> Self {
        Self { output: Some(path.as_ref().into()), ..self }
    }

    /// Sets a property, mr's or your own, for this run alone. It wins over the command line.
    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.settings.push((key.into(), value.to_string()));
        self
    }

    /// Runs the job to its end, and shows it as `mr-client submit` does. It is an error unless the
    /// job succeeds.
    pub fn run(self) -> Result<Outcome> {
        let Self { driver: Driver { jobs, args, session }, name, inputs, output, mut settings } = self;
        let Some(job) = jobs.iter().find(|job| job.common.name == name) else {
            let names: Vec<_> = jobs.iter().map(|job| &job.common.name).collect();
            bail!(
                "this program has no job named {name:?}\nhint: it has {names:?}; add others with Program::job"
            );
        };
        let (names, inputs) = match_inputs(&name, &job.common.input_names, inputs).map_err(usage)?;
        settings.extend((!names.is_empty()).then(|| (INPUT_NAMES.key().into(), names.join(","))));
        let step = Step { program: Program::Native { name, args: args.clone() }, inputs, output, settings };
        match session.run(&step, |spec| job.prepare(spec)) {
            Ok(counters) => Ok(Outcome { counters }),
            Err(Failure::Usage(error)) => Err(usage(error)),
            Err(Failure::Failed(error)) => Err(error),
        }
    }
}

impl Outcome {
    /// The counter's sum over the job's tasks, or 0 if none has counted it.
    pub fn counter(&self, group: &str, name: &str) -> i64 {
        self.counters.get((group, name)).unwrap_or(0)
    }
}

/// The name and the path of each input. There are no names if the job has none `declared`.
fn match_inputs(job: &str, declared: &[String], inputs: Vec<Input>) -> Result<(Vec<String>, Vec<OsString>)> {
    let flags: Vec<_> = declared.iter().map(|name| format!("-i {name}=PATH")).collect();
    let hint = format!("hint: write {}; a name may repeat, and a glob needs quotes", flags.join(" "));
    let (mut names, mut paths) = (Vec::new(), Vec::new());
    for (name, path) in inputs {
        if declared.is_empty() {
            ensure!(name.is_none(), "{job} has no named inputs\nhint: use `input` instead of `named_input`");
            paths.push(path);
            continue;
        }
        let mut halves = path.as_bytes().splitn(2, |byte| *byte == b'=').map(OsStr::from_bytes);
        let (name, path) = match (name, halves.next(), halves.next()) {
            (Some(name), ..) => (name, &*path),
            (None, Some(name), Some(path)) => (name.to_string_lossy().into(), path),
            _ => bail!("{job} needs a name for the input {path:?}\n{hint}"),
        };
        ensure!(declared.contains(&name), "{job} has no input named {name:?}\n{hint}");
        names.push(name);
        paths.push(path.into());
    }
    match declared.iter().find(|name| !names.contains(name)) {
        Some(missing) => bail!("{job} needs the input {missing:?}\n{hint}"),
        None => Ok((names, paths)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matched(declared: &[&str], typed: &str) -> String {
        let declared: Vec<_> = declared.iter().map(|name| name.to_string()).collect();
        match match_inputs("join", &declared, typed.split(' ').map(|path| (None, path.into())).collect()) {
            Ok((names, paths)) => format!("{names:?} {paths:?}"),
            Err(error) => error.to_string().lines().next().unwrap().into(),
        }
    }

    #[test]
    fn inputs_have_names_only_in_a_job_that_declares_them() {
        assert_eq!(matched(&[], "day=1"), r#"[] ["day=1"]"#);
        assert_eq!(matched(&["a", "b"], "b=day=1 a=x b=y"), r#"["b", "a", "b"] ["day=1", "x", "y"]"#);
        assert_eq!(matched(&["a"], "a=x y"), r#"join needs a name for the input "y""#);
        assert_eq!(matched(&["a"], "c=x"), r#"join has no input named "c""#);
        assert_eq!(matched(&["a", "b"], "a=x"), r#"join needs the input "b""#);
    }
}

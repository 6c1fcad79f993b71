//! The engine through its public interface, with real files and commands.

mod formats;
mod input;
mod key_ranges;
mod reference;
mod shuffle;
mod streaming;

use std::collections::BTreeMap;
use std::fs::{self};
use std::path::{Path, PathBuf};

use mr_core::counters::Counters;
use mr_core::diagnostic::Diagnostic;
use mr_core::ids::{AttemptId, JobId};
use mr_core::job::{Commands, JobSpec, Program};
use mr_core::location::Location;
use mr_core::properties::Properties;
use mr_core::task::TaskOutput;
use mr_engine::{Control, Logic, Standalone, Streaming, plan};
use mr_storage::Staging;
use rustix::fs::{StatVfsMountFlags, statvfs};
use tempfile::TempDir;

const JOB: JobId = JobId { cluster: 1, number: 1 };

/// A job in a folder of its own, whose tasks run one at a time.
struct TestJob {
    root: TempDir,
    spec: JobSpec,
    control: Control,
}

#[derive(Debug, Default)]
struct Outcome {
    parts: Vec<Vec<u8>>,
    counters: Counters,
}

impl Outcome {
    fn of(outputs: impl IntoIterator<Item = (AttemptId, TaskOutput)>, staged: &Path) -> Self {
        let mut outcome = Self::default();
        for (attempt, output) in BTreeMap::from_iter(outputs) {
            outcome.counters.merge(&output.counters);
            outcome.parts.extend(
                output.files.iter().map(|name| fs::read(staged.join(format!("{attempt}.{name}"))).unwrap()),
            );
        }
        outcome
    }
}

impl TestJob {
    fn new(settings: &[(&str, &str)]) -> Self {
        let spec = JobSpec {
            client: Default::default(),
            program: Program::Streaming(Commands::default()),
            inputs: Vec::new(),
            output: None,
            env: Vec::new(),
            properties: Properties::new(settings.iter().copied()).unwrap(),
        };
        // Memory-backed where scripts may run from there, since every part is synced.
        let runs_scripts =
            statvfs("/dev/shm").is_ok_and(|disk| !disk.f_flag.contains(StatVfsMountFlags::NOEXEC));
        let root = if runs_scripts { tempfile::tempdir_in("/dev/shm") } else { tempfile::tempdir() }.unwrap();
        Self { root, spec, control: Control::default() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    fn input(mut self, name: &str, content: impl AsRef<[u8]>) -> Self {
        fs::write(self.path(name), content).unwrap();
        self.spec.inputs.push(Location::File(self.path(name)));
        self
    }

    fn plan(&self, logic: &dyn Logic) -> anyhow::Result<mr_core::task::Plan> {
        plan(logic, &self.spec, JOB, self.root.path())
    }

    /// Gives `work` the job, and a folder in which its output is staged.
    fn with_standalone<T>(
        &self,
        logic: &dyn Logic,
        work: impl FnOnce(&Standalone, &Path) -> Result<T, Diagnostic>,
    ) -> Result<T, Diagnostic> {
        let (spec, plan, staged) =
            (&self.spec, &self.plan(logic)?, tempfile::tempdir_in(&self.root).unwrap());
        let staging = Staging::at(&Location::File(staged.path().into()), &spec.properties)?;
        work(
            &Standalone { job: JOB, spec, logic, plan, folder: self.root.path(), staging: Some(&staging) },
            staged.path(),
        )
    }

    fn run(&self, logic: &dyn Logic) -> Result<Outcome, Diagnostic> {
        self.with_standalone(logic, |tasks, staged| Ok(Outcome::of(tasks.run(&self.control)?, staged)))
    }

    fn text(&self, logic: &dyn Logic) -> String {
        String::from_utf8(self.run(logic).unwrap().parts.concat()).unwrap()
    }
}

fn identity() -> Streaming {
    with_defaults(Commands::default())
}

fn with_defaults(commands: Commands) -> Streaming {
    Streaming::new(&commands, &Default::default()).unwrap()
}

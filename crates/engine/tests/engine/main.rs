//! The engine through its public interface, with real files and commands.

mod input;
mod reference;
mod shuffle;
mod streaming;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use mr_core::counters::Counters;
use mr_core::ids::{AttemptId, JobId, TaskId};
use mr_core::job::{Commands, JobSpec, Program};
use mr_core::location::Location;
use mr_core::map_output::find_segment;
use mr_core::properties::Properties;
use mr_core::task::{TaskError, TaskOutput, TaskResult};
use mr_engine::{Control, Logic, Segment, SegmentData, Streaming, Task, plan, run_map, run_reduce};
use mr_storage::Staging;
use tempfile::TempDir;

const JOB: JobId = JobId { cluster: 1, number: 1 };

/// A job in a folder of its own, whose tasks run one at a time.
struct Rig {
    root: TempDir,
    spec: JobSpec,
    control: Control,
}

#[derive(Debug, Default)]
struct Outcome {
    parts: Vec<Vec<u8>>,
    counters: Counters,
}

impl Rig {
    fn new(settings: &[(&str, &str)]) -> Self {
        let spec = JobSpec {
            client: Default::default(),
            program: Program::Streaming(Commands::default()),
            inputs: Vec::new(),
            output: None,
            env: Vec::new(),
            properties: Properties::new(settings.iter().copied()).unwrap(),
        };
        // Memory-backed where there is such a thing, since every part is synced.
        let root = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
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

    fn attempt(&self, attempt: AttemptId, run: impl FnOnce(&Task) -> TaskResult) -> TaskResult {
        let scratch = self.path("scratch");
        let result = run(&Task {
            job: JOB,
            attempt,
            spec: &self.spec,
            maps: 1,
            files_dir: &self.path("files"),
            scratch_dir: &scratch,
            log: &self.path("logs/stderr"),
            staging: Some(
                &Staging::at(&Location::File(self.root.path().into()), &Default::default()).unwrap(),
            ),
            control: &self.control,
        });
        let _ = fs::remove_dir_all(scratch);
        result
    }

    fn run(&self, logic: &dyn Logic) -> Result<Outcome, TaskError> {
        let plan = plan(logic, &self.spec)?;
        let mut outcome = Outcome::default();
        let mut keep = |attempt: AttemptId, output: TaskOutput| {
            outcome.counters.merge(&output.counters);
            let read = |name| fs::read(self.path(&format!("{attempt}.{name}"))).unwrap();
            outcome.parts.extend(output.files.iter().map(read));
        };
        let maps = || (0..).map(|index| TaskId::map(index).attempt(0)).zip(&plan.splits);
        for (map, split) in maps() {
            let file = self.path(&map.to_string());
            keep(map, self.attempt(map, |task| run_map(logic, task, split, &plan.boundaries, &file))?);
        }
        for partition in 0..self.spec.reduces() {
            let segments = maps().map(|(map, split)| {
                let data = self.segment(&self.path(&map.to_string()), partition, split.order % 3 == 1);
                Segment { map, order: split.order, data }
            });
            let reduce = TaskId::reduce(partition).attempt(0);
            keep(reduce, self.attempt(reduce, |task| run_reduce(logic, task, segments.collect()))?);
        }
        Ok(outcome)
    }

    fn segment(&self, path: &Path, partition: u32, in_memory: bool) -> SegmentData {
        let range = find_segment(&File::open(path).unwrap(), partition, self.spec.reduces()).unwrap();
        if in_memory {
            SegmentData::Memory(
                fs::read(path).unwrap()[range.start as usize..range.end as usize].to_vec().into(),
            )
        } else {
            SegmentData::File { path: path.into(), range }
        }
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

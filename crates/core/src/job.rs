//! The description of a job, as the client submits it and every task sees it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::{Component, Path};
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use crate::client_view::ClientView;
use crate::ids::TaskKind;
use crate::location::Location;
use crate::properties::{self, Properties};
use crate::resources::Resources;
use crate::task::{InputFile, Split};

/// The most maps that a job may have.
pub const MAX_MAPS: usize = 1_000_000;
/// The most files that a job may ship.
pub const MAX_FILES: usize = 10_000;
/// The largest file that a job may ship.
pub const MAX_FILE_BYTES: u64 = 4 << 30;
/// The RM keeps shipped files of this size for later jobs, so a client asks before it sends one.
pub const MIN_KEPT_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct JobSpec {
    pub program: Program,
    /// Files, folders or globs, in the order given.
    pub inputs: Vec<Location>,
    pub output: Option<Location>,
    /// Set for every command, after the properties.
    pub env: Vec<(String, String)>,
    pub properties: Properties,
    pub client: ClientView,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Program {
    /// Rust code inside the executable that runs the job, such as `grep` with its pattern.
    Native {
        name: String,
        args: Vec<String>,
    },
    Streaming(Commands),
    Worker(Worker),
    Java(Java),
}

/// A job of Hadoop's own, whose tasks run in a JVM beside each slot. Its splits and settings are shipped files.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Java {
    /// These start that JVM. A bare `java` is the node's own.
    pub map_command: Vec<String>,
    pub reduce_command: Vec<String>,
    /// The job's own committer must run before the first task and after the last.
    pub has_committer: bool,
    /// The output exists, and the job's own check has accepted that.
    pub joins_output: bool,
    /// What `cluster:///` names in its tasks.
    pub store: Option<Location>,
}

/// Code in another language, which a long-lived child of each slot runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Worker {
    /// Starts that child, in the folder of the shipped files.
    pub command: Vec<String>,
    /// Properties for reading some of the inputs. `INPUT_NAMES` gives each input its place in this list.
    pub readings: Vec<BTreeMap<String, String>>,
}

/// Shell commands. A missing mapper or reducer passes its lines through.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Commands {
    /// More than one makes a chain job.
    pub mappers: Vec<String>,
    pub combiner: Option<String>,
    pub reducer: Option<String>,
    /// Mappers that the reducer's lines pass through, inside the reduce task. Any makes a chain job.
    pub after_reduce: Vec<String>,
}

impl JobSpec {
    pub fn tags(&self) -> Vec<String> {
        let typed = self.properties.get(&properties::JOB_TAGS).to_lowercase();
        typed.split(',').map(str::trim).filter(|tag| !tag.is_empty()).map(Into::into).collect()
    }

    pub fn reduces(&self) -> u32 {
        self.properties.get(&properties::REDUCES)
    }

    /// The inputs as the user named them.
    fn named_inputs(&self) -> &[Location] {
        if self.client.inputs.is_empty() { &self.inputs } else { &self.client.inputs }
    }

    /// Without a long list of inputs, since each map is told its own split.
    pub fn for_tasks(&self) -> Self {
        let client = ClientView {
            inputs: self.input_list().map(|_| self.named_inputs().into()).unwrap_or_default(),
            shared: Vec::new(),
            copied_from: self.client.copied_from.clone(),
            fetch: self.client.fetch.clone(),
        };
        Self {
            program: self.program.clone(),
            inputs: Vec::new(),
            output: self.output.clone(),
            properties: self.properties.clone(),
            env: self.env.clone(),
            client,
        }
    }

    /// The named inputs, parted by commas. None if there are none, or too many for a variable.
    pub fn input_list(&self) -> Option<Vec<u8>> {
        let mut list = Vec::new();
        for input in self.named_inputs() {
            list.extend(input.to_bytes().into_iter().chain([b',']));
            if list.len() > properties::MAX_PROPERTY_BYTES {
                return None;
            }
        }
        list.pop().map(|_| list)
    }

    /// The output as the user named it.
    pub fn named_output(&self) -> Option<&Location> {
        self.client.fetch.as_ref().map(|fetch| &fetch.to).or(self.output.as_ref())
    }

    /// The user's own path of the file that a map reads. None if it reads several.
    pub fn input_file(&self, split: &Split) -> Option<Location> {
        let first = split.file.as_ref()?;
        let tells_first = self.properties.get(&properties::HADOOP_COMPATIBLE)
            && self.properties.get(&properties::INPUT_FORMAT) == properties::classes::InputFormat::Combine;
        let is_one = split.more.iter().all(|piece| piece.file.location == first.location);
        (is_one || tells_first).then(|| original(first, &self.client.copied_from))
    }

    /// For each input of a worker's job, its place in `readings`. One that is left out has the first.
    pub fn reading_numbers(&self) -> Vec<usize> {
        let Program::Worker(_) = self.program else { return Vec::new() };
        self.properties
            .get(&properties::INPUT_NAMES)
            .split(',')
            .filter_map(|name| name.parse().ok())
            .collect()
    }

    pub fn reading_of(&self, split: &Split) -> usize {
        split
            .file
            .as_ref()
            .and_then(|file| self.reading_numbers().get(file.input as usize).copied())
            .unwrap_or(0)
    }

    /// The job as the inputs with that reading see it.
    pub fn for_reading(&self, number: usize) -> Result<Cow<'_, Self>> {
        let mut spec = Cow::Borrowed(self);
        let Program::Worker(worker) = &self.program else { return Ok(spec) };
        for (key, value) in worker.readings.get(number).into_iter().flatten() {
            spec.to_mut().properties.set(key, value)?;
        }
        Ok(spec)
    }

    /// For messages: the line that a map of `--each-line` gets, with its place.
    pub fn line_of(&self, split: &Split) -> Option<String> {
        let (line, file) = (split.line.as_ref()?, self.input_file(split)?);
        Some(format!("line {} of {file}, {}", line.number, crate::text::excerpt(&line.text)))
    }

    /// What a map reads, in a few words. Empty if only the job's own code knows.
    pub fn describe_input(&self, split: &Split) -> String {
        let Some(first) = &split.file else { return String::new() };
        let file = original(first, &self.client.copied_from);
        self.line_of(split).unwrap_or_else(|| match split.more.len() {
            0 if split.len == first.len => file.to_string(),
            0 => format!("{file}, bytes {} to {}", split.start, split.start + split.len),
            more => format!("{file} and {more} more"),
        })
    }

    pub fn is_chain(&self) -> bool {
        match &self.program {
            Program::Streaming(commands) => commands.mappers.len() > 1 || !commands.after_reduce.is_empty(),
            _ => self.properties.get(&properties::IS_CHAIN),
        }
    }

    /// Checks that `-i` and `-o` were given if, and only if, the program that errors call `name` uses them.
    pub fn check_paths(&self, name: &str, reads_input: bool, writes_output: bool) -> Result<()> {
        match (reads_input, self.inputs.is_empty()) {
            (true, true) => bail!("{name} needs an input\nhint: add -i PATH"),
            (false, false) => bail!("{name} reads no input\nhint: leave out -i"),
            _ => {}
        }
        match (writes_output, self.output.is_none()) {
            (true, true) => {
                bail!("{name} needs an output\nhint: add -o DIR, naming a folder that does not exist yet")
            }
            (false, false) => bail!("{name} writes no output\nhint: leave out -o"),
            _ => Ok(()),
        }
    }

    pub fn java(&self) -> Option<&Java> {
        if let Program::Java(java) = &self.program { Some(java) } else { None }
    }

    /// The job's name, or else its program's.
    pub fn name(&self) -> String {
        self.properties.get(&properties::JOB_NAME).unwrap_or_else(|| match &self.program {
            Program::Native { name, .. } => name.clone(),
            Program::Streaming(_) => "streaming".into(),
            Program::Worker(_) => "worker".into(),
            Program::Java(_) => "java".into(),
        })
    }
}

/// The user's own path of a file that may have been uploaded.
pub fn original(file: &InputFile, copied_from: &[Option<Location>]) -> Location {
    let folder = copied_from.get(file.input as usize).and_then(Option::as_ref);
    folder.map_or_else(|| file.location.clone(), |folder| folder.join(file.location.file_name()))
}

/// How long after its submission the job is killed, and the reason that is given then.
pub fn deadline(settings: &Properties) -> Option<(Duration, String)> {
    let typed = settings.text(properties::DEADLINE.key())?.trim();
    Some((settings.get(&properties::DEADLINE)?, format!("its --deadline of {typed} has passed")))
}

/// The size of a task's container, as configured.
pub fn task_size(settings: &Properties, kind: TaskKind) -> Resources {
    let (memory, vcores) = match kind {
        TaskKind::Map => (&properties::MAP_MEMORY_MB, &properties::MAP_VCORES),
        TaskKind::Reduce => (&properties::REDUCE_MEMORY_MB, &properties::REDUCE_VCORES),
    };
    Resources::new(settings.get(memory).into(), settings.get(vcores).into())
}

/// The size of the AM's container, as configured.
pub fn master_size(settings: &Properties) -> Resources {
    Resources::new(
        settings.get(&properties::AM_MEMORY_MB).into(),
        settings.get(&properties::AM_VCORES).into(),
    )
}

/// Checks that a shipped file's name stays below the folder that it is put in.
pub fn check_file_name(name: &str) -> Result<()> {
    ensure!(
        !name.is_empty() && Path::new(name).components().all(|part| matches!(part, Component::Normal(_))),
        "{name:?} cannot name a shipped file\nhint: use a relative name without `..`"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_are_sent_only_a_list_of_inputs_that_fits_a_variable() {
        let sent = |count| {
            let (program, inputs) =
                (Program::Streaming(Commands::default()), vec![Location::File("/in".into()); count]);
            let (output, properties, env, client) = Default::default();
            JobSpec { program, inputs, output, properties, env, client }.for_tasks()
        };
        assert_eq!(sent(2).input_list().unwrap(), b"file:/in,file:/in");
        assert_eq!(sent(12_000).named_inputs(), []);
    }
}

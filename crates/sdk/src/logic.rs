//! A typed job as the engine runs it.

use std::cell::{Cell, RefCell};

use mr_core::job::JobSpec;
use mr_core::properties::{INPUT_NAMES, OUTPUT_SEPARATOR};
use mr_core::task::Split;
use mr_core::text::excerpt;
use mr_engine::{Context, Groups, Input, Logic, MapOutput, Part, Sink, Survey, catch_panic};

use crate::job::Common;
use crate::output::{Scratch, Target};
use crate::writing::{NamedParts, Writer};
use crate::{Block, Context as _, Format, Job, Key, Output, Reduced, Result, Stage, Task, Value};

/// A failed record's line is counted from the start of its file only if that is this near.
const MAX_RECOUNT_BYTES: u64 = 1 << 30;

/// Takes a job's records in place of its output.
pub(crate) type Observer<K, V> = dyn Fn(&K, &V) + Send + Sync;

pub(crate) struct Runnable<K: ?Sized, V: ?Sized> {
    pub common: Common,
    pub stage: Reduced<K, V>,
    pub observer: Option<Box<Observer<K, V>>>,
}

impl<K: Key + ?Sized, V: Value + ?Sized> Runnable<K, V> {
    pub fn new(job: Job<impl Stage<Key = K, Value = V>>) -> Self {
        Self { common: job.common, stage: job.stage.complete(), observer: None }
    }

    fn mapper_of(&self, spec: &JobSpec, split: &Split) -> Result<usize> {
        let Some(file) = split.file.as_ref().filter(|_| !self.common.input_names.is_empty()) else {
            return Ok(0);
        };
        let names = spec.properties.get(&INPUT_NAMES);
        let name = names.split(',').nth(file.input as usize);
        let mapper = self.common.input_names.iter().position(|known| Some(known.as_str()) == name);
        mapper.with_context(|| format!("no mapper is named for the input {}", file.location))
    }

    fn with_task(
        &self,
        context: &Context,
        split: Option<&Split>,
        body: impl FnOnce(&Task, &Writer) -> Result<()>,
    ) -> Result<()> {
        let spec = context.task.spec;
        let writer = &Writer { form: self.common.form, separator: spec.properties.get(&OUTPUT_SEPARATOR) };
        let named = NamedParts { context, writer, parts: RefCell::default() };
        let task = Task { spec, split, running: Some((context, &named)), record: Cell::new(None) };
        catch_panic(|| body(&task, writer)).map_err(|error| self.blame(context, &task, error))?;
        named.parts.into_inner().into_iter().try_for_each(|(name, part)| part.keep(&name))
    }

    fn write_to(
        &self,
        (task, writer): (&Task, &Writer),
        part: &mut Part,
        body: impl FnOnce(&mut Output<K, V>) -> Result<()>,
    ) -> Result<()> {
        let mut write = |key: &K, value: &V| {
            self.observer.iter().for_each(|observer| observer(key, value));
            writer.write(part, key, value)
        };
        body(&mut Output::new(Target::Typed(&mut write), task, &mut Scratch::default()))
    }

    /// Adds the record that was being mapped, if one was.
    fn blame(&self, context: &Context, task: &Task, error: crate::Error) -> crate::Error {
        let record = task.record.get().filter(|_| !mr_engine::is_failure_to_write(&error));
        let (Some(before), Some(split @ Split { file: Some(file), .. })) = (record, task.split) else {
            return error;
        };
        let survey = Survey { logic: self, spec: task.spec, control: context.task.control };
        let is_countable = split.start <= MAX_RECOUNT_BYTES;
        let place = match is_countable.then(|| survey.find(split, before)) {
            Some(Ok(Some(found))) => {
                let unit = if found.is_line { "line" } else { "record" };
                let file = found.file.as_ref().unwrap_or(&file.location);
                format!("{unit} {} of {file}, {}", found.number, excerpt(&found.value))
            }
            _ if !split.more.is_empty() => {
                format!("line {} of the files from {} on", before + 1, file.location)
            }
            _ => format!("line {} after byte {} of {}", before + 1, split.start, file.location),
        };
        error.context(format!("the mapper failed on {place}"))
    }
}

impl<K: Key + ?Sized, V: Value + ?Sized> Logic for Runnable<K, V> {
    fn format(&self) -> Format {
        self.common.format
    }

    fn map(&self, context: &Context, input: &mut Input, output: MapOutput) -> Result<()> {
        let mapper = self.mapper_of(context.task.spec, input.split)?;
        self.with_task(context, Some(input.split), |task, writer| match output {
            MapOutput::Shuffle(sink) => self.stage.shuffle.map(mapper, input, task, sink),
            MapOutput::Part(part) => {
                let mapped = self.stage.map_only.as_ref().context("this job needs a reducer")?;
                self.write_to((task, writer), part, |out| mapped.mappers[mapper](input, out))
            }
        })
    }

    fn reduce(&self, context: &Context, groups: &mut Groups, part: &mut Part) -> Result<()> {
        self.with_task(context, None, |task, writer| {
            self.write_to((task, writer), part, |out| (self.stage.reducer)(groups, out))
        })
    }

    fn partition(&self, key: &[u8], reducers: u32) -> Result<u32> {
        self.stage.shuffle.partition(key, reducers)
    }

    fn print_key(&self, key: &[u8]) -> Vec<u8> {
        self.stage.shuffle.print_key(key)
    }

    fn best_split_bytes(&self) -> Option<u64> {
        self.common.best_split_bytes
    }

    fn is_total_order(&self) -> bool {
        self.stage.shuffle.is_total_order()
    }

    fn sample(&self, spec: &JobSpec, split: &Split, block: Block, keys: &mut dyn Sink) -> Result<()> {
        let task = Task { spec, split: Some(split), running: None, record: Cell::new(None) };
        let mapper = self.mapper_of(spec, split)?;
        let sampled = catch_panic(|| self.stage.shuffle.map(mapper, &mut Some(block), &task, keys));
        // A bad record is left to its map, which can say where it is.
        if task.record.get().is_some() { Ok(()) } else { sampled }
    }
}

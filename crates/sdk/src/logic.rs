//! A typed job as the engine runs it.

use std::cell::RefCell;

use mr_core::job::JobSpec;
use mr_core::properties::{INPUT_NAMES, OUTPUT_SEPARATOR};
use mr_core::task::Split;
use mr_core::text::excerpt;
use mr_engine::{Context, Groups, Input, Logic, MapOutput, Part, Sink, catch_panic};

use crate::job::Common;
use crate::output::{Scratch, Target};
use crate::writing::{NamedParts, Writer};
use crate::{Context as _, Format, Job, Key, Output, Reduced, Result, Stage, Task, Value};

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
        let task = Task::new(spec, split, Some((context, &named)));
        catch_panic(|| body(&task, writer))?;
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
}

/// Adds the record that was being mapped, if one was.
fn blame(input: &Input, task: &Task, error: crate::Error) -> crate::Error {
    let number = task.record.get().filter(|_| !mr_engine::is_failure_to_write(&error));
    match number.map(|number| input.find(number)) {
        Some(Ok((place, record))) if place.file.is_some() => {
            error.context(format!("the mapper failed on {place}, {}", excerpt(&record)))
        }
        _ => error,
    }
}

impl<K: Key + ?Sized, V: Value + ?Sized> Logic for Runnable<K, V> {
    fn format(&self) -> Format {
        self.common.format
    }

    fn map(&self, context: &Context, input: &mut Input, output: MapOutput) -> Result<()> {
        let mapper = self.mapper_of(context.task.spec, input.split)?;
        self.with_task(context, Some(input.split), |task, writer| {
            let mapped = catch_panic(|| match output {
                MapOutput::Shuffle(sink) => self.stage.shuffle.map(mapper, input, task, sink),
                MapOutput::Part(part) => {
                    let mapped = self.stage.map_only.as_ref().context("this job needs a reducer")?;
                    self.write_to((task, writer), part, |out| mapped.mappers[mapper](input, out))
                }
            });
            mapped.map_err(|error| blame(input, task, error))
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

    fn sample(&self, context: &Context, input: &mut Input, keys: &mut dyn Sink) -> Result<()> {
        let task = Task::new(context.task.spec, Some(input.split), None);
        let mapper = self.mapper_of(task.spec, input.split)?;
        let sampled = catch_panic(|| self.stage.shuffle.map(mapper, input, &task, keys));
        // A bad record is left to its map, which can say where it is.
        if task.record.get().is_some() { Ok(()) } else { sampled }
    }
}

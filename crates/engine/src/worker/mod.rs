//! Jobs in other languages. A long-lived child of the slot runs one attempt after another: it asks for batches of input, and
//! sends records back. Splitting, sorting, shuffling and committing stay here.

mod feed;
mod keys;
pub(crate) mod messages;
pub(crate) mod process;

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context as _, Error, Result, anyhow, bail};
use mr_core::diagnostic::{BadRecord, Diagnostic};
use mr_core::job::{Worker, task_size};
use mr_core::properties::{FOUND_COLUMNS, MAX_ERRORS, RAW_INPUT};
use mr_core::schema::Schema;
use mr_core::text::{excerpt, one_line};

use self::feed::{Feed, MapFeed, ReduceFeed};
use self::messages::*;
use self::process::Process;
use crate::output::Form;
use crate::{Context, Groups, Input, Logic, MapOutput, Part, Sink, permanent};

/// A raw line holds many records of an earlier job, so a sample takes so many times fewer.
const RAW_SAMPLE_DIVISOR: u64 = 64;

pub struct Workers {
    command: Vec<String>,
    /// As many as have run at once: one in a container, and one for each thread of a local job.
    idle: Mutex<Vec<Process>>,
}

impl Logic for Workers {
    fn map(&self, context: &Context, input: &mut Input, output: MapOutput) -> Result<()> {
        self.run(context, "map", Feed::Map(MapFeed::new(input)), output)
    }

    fn reduce(&self, context: &Context, groups: &mut Groups, part: &mut Part) -> Result<()> {
        self.run(context, "reduce", Feed::Reduce(ReduceFeed::new(groups)), MapOutput::Part(part))
    }

    fn sample(&self, context: &Context, input: &mut Input, keys: &mut dyn Sink) -> Result<()> {
        let spec = context.task.spec;
        if spec.for_reading(spec.reading_of(input.split))?.properties.get(&RAW_INPUT) {
            input.per_piece = input.per_piece.div_ceil(RAW_SAMPLE_DIVISOR);
        }
        self.run(context, "sample", Feed::Map(MapFeed::new(input)), MapOutput::Shuffle(keys))
    }

    fn partition(&self, key: &[u8], reducers: u32) -> Result<u32> {
        Ok(keys::partition(key, reducers))
    }

    fn print_key(&self, key: &[u8]) -> Vec<u8> {
        let group = keys::group_of(key);
        let text = str::from_utf8(group)
            .ok()
            .map(|text| text.trim_matches(char::is_control))
            .filter(|text| !text.contains('\0'));
        text.map_or_else(|| hex::encode(group).into(), Into::into)
    }

    fn end_workers(&self) {
        self.idle().clear();
    }

    fn idle_workers(&self) -> Vec<u32> {
        self.idle().iter().map(|worker| worker.id().as_raw_pid() as u32).collect()
    }
}

impl Workers {
    pub fn new(worker: &Worker) -> Self {
        Self { command: worker.command.clone(), idle: Mutex::default() }
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Process>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn start_worker(&self, context: &Context) -> Result<Process> {
        let (program, arguments) = self.command.split_first().context("the worker has no command")?;
        let mut command = std::process::Command::new(program);
        command
            .args(arguments)
            .current_dir(context.task.files_dir)
            .envs(context.task.spec.env.iter().cloned());
        Process::start(command, "")
    }

    /// A worker gets another attempt only after a success.
    fn run(&self, context: &Context, kind: &str, mut feed: Feed, mut output: MapOutput) -> Result<()> {
        let warm = self.idle().pop().filter(|worker| !worker.has_exited());
        let mut worker = warm.map_or_else(|| self.start_worker(context), Ok)?;
        context.task.control.adopt_group(worker.id());
        let result = start(&mut worker, context, kind, &feed)
            .and_then(|()| serve(&mut worker, context, &mut feed, &mut output));
        context.task.control.release_group(worker.id());
        if result.is_ok() {
            self.idle().push(worker);
        }
        result
    }
}

fn start(worker: &mut Process, context: &Context, kind: &str, feed: &Feed) -> Result<()> {
    let (task, name) = (context.task, context.name.borrow());
    let start = Start {
        kind,
        attempt: task.attempt.name(task.job),
        order: context.order.get(),
        name: &name,
        reading: if let Feed::Map(feed) = feed { task.spec.reading_of(feed.input.split) } else { 0 },
        scratch: std::path::absolute(task.scratch_dir)?.to_string_lossy().into(),
        side_files: context.side_files().to_string_lossy().into(),
        memory_mb: task_size(context.settings, task.attempt.task.kind).memory_mb,
        max_errors: context.settings.get(&MAX_ERRORS),
        columns: context.settings.text(FOUND_COLUMNS.key()).unwrap_or_default(),
    };
    worker.send(Command::Start, &serde_json::to_vec(&start)?, context)
}

/// Until the attempt's end.
fn serve(worker: &mut Process, context: &Context, feed: &mut Feed, output: &mut MapOutput) -> Result<()> {
    let mut body = Vec::new();
    loop {
        match (worker.receive(&mut body, context)?, &mut *feed, &mut *output) {
            (NEXT, feed, _) => feed.next(&mut |command, body| worker.send(command, body, context))?,
            (ALIVE, ..) => {}
            (PAIRS, _, MapOutput::Shuffle(sink)) => keys::put_pairs(&body, *sink)?,
            (BROADCAST, _, MapOutput::Shuffle(sink)) => {
                keys::broadcast(&body, context.task.spec.reduces(), *sink)?
            }
            (LINES, _, MapOutput::Part(part)) if part.form() == Form::Pairs => {
                return Err(permanent(
                    "a worker writes lines, which a SequenceFile cannot hold\nhint: choose another output format",
                ));
            }
            (LINES, _, MapOutput::Part(part)) => part.write_lines(&body)?,
            (COLUMNS, _, MapOutput::Part(part)) => {
                let columns = Schema::parse(str::from_utf8(&body)?).or(body.is_empty().then(Schema::default));
                part.declare(
                    &columns.with_context(|| format!("no file can hold the columns {}", excerpt(&body)))?,
                )?
            }
            (REJECT, Feed::Map(feed), _) => {
                let Failure { error, index, .. } = serde_json::from_slice(&body)?;
                let number = index
                    .and_then(|index| feed.number_of(index))
                    .context("the worker rejects a record that it never had")?;
                feed.input.reject(number, anyhow!(error))?
            }
            (DONE, ..) => return worker.read_success(&body, context).map(drop),
            (FAILED, feed, _) => return Err(explain(worker.read_failure(&body, context)?, feed)),
            (kind, ..) => bail!("the worker sent the frame {:?} out of turn", char::from(kind)),
        }
    }
}

fn explain(failure: Failure, feed: &Feed) -> Error {
    let found = match feed {
        Feed::Map(feed) => failure.index.and_then(|index| feed.input.find(feed.number_of(index)?).ok()),
        Feed::Reduce(_) => None,
    };
    let error = one_line(&failure.error);
    let (message, record) = match (found, failure.record.clone()) {
        (Some((place, record)), _) => {
            (format!("{error}, on {place}: {}", excerpt(&record)), Some(place.blame(&record)))
        }
        (None, Some(text)) => (
            format!("{error}, on {}", one_line(&text)),
            Some(BadRecord { text, ..BadRecord::default() }.into()),
        ),
        (None, None) => (error, None),
    };
    Diagnostic { message, record, ..failure.into() }.into()
}

//! `replay`: running one task of a job again on this machine, with none of its output kept.

mod inputs;
mod narrow;
mod restore;
mod tasks;

use std::ops::Range;

use anyhow::{Context, Result, anyhow, bail, ensure};
use mr_core::counters::{MAP_INPUT_RECORDS, MAP_OUTPUT_RECORDS, REDUCE_INPUT_RECORDS, REDUCE_OUTPUT_RECORDS};
use mr_core::ids::{JobId, TaskId, TaskKind};
use mr_core::job::JobSpec;
use mr_core::properties::{Properties, TASK_TIMEOUT};
use mr_core::task::{Split, TaskResult};
use mr_core::text::{self, count};
use mr_engine::{ALL_RECORDS, Resolve, Standalone};
use mr_os::mark::Mark;
use mr_os::output::{print, say};
use mr_os::stop::Stop;
use mr_proto::{Mode, Recipe};
use mr_submit::recipe::{self, culprit};
use mr_submit::store::Remote;
use mr_submit::{Cluster, JobFolder, KEPT_LOGS, Rm, program};

use self::inputs::{Inputs, no_such};
use self::tasks::{Stderr, Tasks};
use crate::failure::Failure;
use crate::target::RmFlags;

#[derive(clap::Args, Debug)]
pub struct ReplayFlags {
    /// The job's id
    job: JobId,
    /// `m3`, `r0`, or a task's or attempt's id [default: the one that failed the job]
    #[arg(value_parser = parse_task)]
    task: Option<TaskId>,
    /// Run a failing map on less and less of its input, and print the line that it fails on
    #[arg(long)]
    narrow: bool,
    #[command(flatten)]
    rm: RmFlags,
}

fn parse_task(typed: &str) -> Result<TaskId, &'static str> {
    let parse = || {
        let is_id = typed.starts_with("task_") || typed.starts_with("attempt_");
        let short = if is_id { typed.splitn(4, '_').nth(3)? } else { typed };
        let (kind, numbers) = short.split_at(short.find(|c: char| c.is_ascii_digit())?);
        let index = numbers.split('_').next()?.parse().ok()?;
        match kind.trim_end_matches([' ', '_']) {
            "m" | "map" => Some(TaskId::map(index)),
            "r" | "reduce" => Some(TaskId::reduce(index)),
            _ => None,
        }
    };
    parse().ok_or("name one task, such as m3 or r0")
}

/// A task that fails is an error, narrowed or not.
pub async fn replay(flags: &ReplayFlags, resolve: Resolve) -> Result<(), Failure> {
    let job = flags.job;
    let (recipe, cluster) = find_recipe(job, flags.rm.typed_or_cluster().map_err(Failure::Usage)?).await?;
    switch_to_its_program(job, &recipe).await?;
    let progress = recipe.progress.clone().unwrap_or_default();
    let task = flags.task.or(culprit(&progress)).ok_or_else(|| {
        Failure::Usage(anyhow!("no task has failed {job}\nhint: name the one to run, such as m0 or r0"))
    })?;
    if flags.narrow && task.kind == TaskKind::Reduce {
        return Err(Failure::Usage(anyhow!("only a map reads lines of a file\nhint: leave out --narrow")));
    }
    let mut spec = restore::spec(&recipe, &flags.rm.settings().map_err(Failure::Usage)?)?;
    // As in the job itself, a local task may be waiting in a debugger.
    if progress.mode() == Mode::Local && !spec.properties.is_set(&TASK_TIMEOUT) {
        spec.properties.set(TASK_TIMEOUT.key(), "0").map_err(anyhow::Error::from)?;
    }
    let (store, narrows) = (cluster.as_ref().map(Remote::of), flags.narrow);
    let runtime = tokio::runtime::Handle::current();
    let work = move |stop: &Stop| {
        let mut folder = JobFolder::in_temp_dir()?;
        folder.remove_stale_siblings(None, &Properties::default());
        let (copies, rm) = (folder.path().join("kept"), cluster.as_ref().map(Cluster::rm));
        let files = runtime.block_on(restore::files(&recipe, &copies, rm, &spec.properties, stop))?;
        stop.check()?;
        runtime.block_on(folder.install(&files))?;
        spec.env.push((Mark::VARIABLE.into(), folder.guard(job, None)?.value().into()));
        let logic = resolve(&spec)?;
        let inputs = Inputs::new(store, folder.path(), stop);
        let mut run = || {
            let plan = inputs.plan(&*logic, &mut spec, job, task, &progress)?;
            let job = Standalone {
                job,
                spec: &spec,
                logic: &*logic,
                plan: &plan,
                folder: folder.path(),
                staging: None,
            };
            let replay = Replay { tasks: Tasks { job, stop }, inputs: &inputs, task };
            match task.kind {
                TaskKind::Map => replay.map(inputs::map_of(&plan, task, &progress)?, narrows),
                TaskKind::Reduce => replay.reduce(&spec),
            }
        };
        run().map_err(|error| anyhow!(inputs.as_named(&format!("{error:#}"))))
    };
    let stop = mr_os::signals::catch_all_but_hang_up().map_err(anyhow::Error::from)?;
    Ok(mr_os::process_tree::leaving_no_process(mr_os::process_tree::reaping_orphans(stop.run_blocking(work)))
        .await?)
}

/// Also the job's cluster, unless it ran here.
async fn find_recipe(job: JobId, rm: Option<Rm>) -> Result<(Recipe, Option<Cluster>)> {
    match (recipe::load(job)?, rm) {
        (Some(recipe), _) => Ok((recipe, None)),
        (None, Some(rm)) => {
            let cluster = Cluster::connect(&rm).await?;
            Ok((cluster.recipe(job).await?, Some(cluster)))
        }
        (None, None) => bail!(
            "{job} is not among the last {KEPT_LOGS} local jobs that failed or were killed\n\
             hint: if it ran on a cluster, pass --rm"
        ),
    }
}

/// Succeeds if this process has the job's code. Otherwise the user's program takes its place.
async fn switch_to_its_program(job: JobId, recipe: &Recipe) -> Result<()> {
    match (&recipe.program[..], program::own()) {
        ([], Some(_)) => bail!("{job} is a streaming or built-in job\nhint: use `mr-client replay`"),
        (path @ [_, ..], None) => {
            let error = program::exec(mr_proto::decode_path(path), std::env::args_os().skip(1)).await;
            bail!("{job} is replayed by its own program, as `PROGRAM replay {job}`, but {error}")
        }
        _ => Ok(()),
    }
}

struct Replay<'a> {
    tasks: Tasks<'a>,
    inputs: &'a Inputs<'a>,
    task: TaskId,
}

impl Replay<'_> {
    /// `map` is its number in the new plan.
    fn map(&self, map: u32, narrows: bool) -> Result<()> {
        let split = &self.tasks.job.plan.splits[map as usize];
        say(&self.inputs.as_named(&format!(
            "replaying map {}{}",
            self.task.index,
            describe(split, self.tasks.job.spec)
        )));
        let stderr = if narrows { Stderr::Hidden } else { Stderr::Shown };
        let whole = self.tasks.map(map, ALL_RECORDS, stderr)?;
        match whole.result {
            Err(_) if narrows => self.narrow(map, split, &whole.crash_kind),
            result => self.conclude(result),
        }
    }

    fn reduce(&self, spec: &JobSpec) -> Result<()> {
        let (index, maps) = (self.task.index, count(self.tasks.job.plan.splits.len() as u64, "map"));
        ensure!(index < spec.reduces(), no_such(self.task, spec.reduces().into()));
        say(&format!("replaying reduce {index}, after running {maps} again for its input"));
        self.conclude(self.tasks.reduce(self.task)?)
    }

    fn conclude(&self, result: TaskResult) -> Result<()> {
        let TaskId { kind, index } = self.task;
        let output = result.map_err(|error| anyhow!("{kind} {index} failed: {}", error.without_stderr()))?;
        output.warnings.iter().for_each(|warning| say(&format!("warning: {warning}")));
        let [read, wrote] = match kind {
            TaskKind::Map => [MAP_INPUT_RECORDS, MAP_OUTPUT_RECORDS],
            TaskKind::Reduce => [REDUCE_INPUT_RECORDS, REDUCE_OUTPUT_RECORDS],
        }
        .map(|counter| count(output.counters.get(counter).unwrap_or(0).max(0) as u64, "record"));
        say(&format!(
            "{kind} {index} passed: it read {read} and wrote {wrote}, which were dropped\n\
             hint: if you have mended it, submit the job again; if you have changed nothing, the failure does not \
             reproduce here: it depends on chance, or on the node's programs, variables or memory limit"
        ));
        Ok(())
    }

    /// `crash_kind` is that of the run on the whole split.
    fn narrow(&self, map: u32, split: &Split, crash_kind: &[u8]) -> Result<()> {
        let (tasks, index) = (&self.tasks, self.task.index);
        let records = tasks.count_records(split)?;
        say(&format!("it fails; narrowing down its {}", count(records, "record")));
        let run = |window: Range<u64>, stderr| tasks.map(map, window, stderr);
        // Many a script fails on no input for a reason of its own, which says nothing of this failure.
        let empty = run(0..0, Stderr::Hidden)?;
        let needs_input = empty.result.is_err() && empty.crash_kind != crash_kind;
        let found = narrow::search(records, |window| {
            let ran = run(window, Stderr::Hidden)?;
            Ok(ran.result.is_err() && (!needs_input || ran.crash_kind == crash_kind))
        })?;
        let unsteady =
            || anyhow!("map {index} fails only on some runs of the same input, so no line is to blame");
        let window = found.ok_or_else(unsteady)?;
        let Err(error) = run(window.clone(), Stderr::Shown)?.result else { return Err(unsteady()) };
        let cause = error.without_stderr();
        if window.is_empty() {
            bail!("map {index} fails with no input at all, so no line is to blame: {cause}");
        }
        let (place, excerpt) = self.show(split, window.end - 1)?;
        print(format!("{place}: {excerpt}"))?;
        if window.end - window.start == 1 {
            bail!("map {index} fails on this one alone: {place}: {excerpt}\n{cause}");
        }
        bail!(
            "map {index} fails once it gets {place}, but not on that alone: it needs the {} from {} to there\n{cause}",
            count(window.end - window.start, "record"),
            self.show(split, window.start)?.0
        )
    }

    /// Where a record is, and what it holds.
    fn show(&self, split: &Split, number: u64) -> Result<(String, String)> {
        let (place, record) =
            self.tasks.find_record(split, number)?.context("the input has changed meanwhile")?;
        Ok((text::one_line(&self.inputs.as_named(&place.to_string())), text::excerpt(&record)))
    }
}

fn describe(split: &Split, spec: &JobSpec) -> String {
    if let Some(line) = spec.line_of(split) {
        return format!(" on {line}");
    }
    let mut pieces = split.pieces();
    let Some((file, range)) = pieces.next() else { return String::new() };
    let part = if range == (0..file.len) {
        String::new()
    } else {
        format!("bytes {} to {} of ", range.start, range.end)
    };
    let more = Some(pieces.count() as u64).filter(|more| *more > 0);
    let more = more.map(|more| format!(" and {}", count(more, "more piece"))).unwrap_or_default();
    format!(" on {part}{}{more}", file.location)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_is_named_in_short_or_by_an_id() {
        for typed in ["m3", "map 3", "m_000003", "task_1_0001_m_000003", "attempt_1_0001_m_000003_2"] {
            assert_eq!(parse_task(typed), Ok(TaskId::map(3)), "{typed}");
        }
        assert_eq!(parse_task("r0"), Ok(TaskId::reduce(0)));
        assert!(
            ["", "3", "maps", "x1", "m-1", "m99999999999"].iter().all(|typed| parse_task(typed).is_err())
        );
    }
}

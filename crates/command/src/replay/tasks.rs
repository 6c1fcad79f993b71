//! Running a job's tasks while the user watches: with their stderr, their timeout, and Ctrl-C.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use mr_core::diagnostic::{Diagnostic, DiagnosticKind};
use mr_core::ids::TaskId;
use mr_core::properties::TASK_TIMEOUT;
use mr_core::task::{Split, TaskResult};
use mr_engine::{ALL_RECORDS, Control, Place, Segment, SegmentData, Standalone, Survey};
use mr_os::output::say;
use mr_os::stop::Stop;

/// How often a running task is looked at.
const WATCH_INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct Tasks<'a> {
    pub job: Standalone<'a>,
    pub stop: &'a Stop,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Stderr {
    #[default]
    Shown,
    Hidden,
}

pub(super) struct Outcome {
    pub result: TaskResult,
    /// How the last line of its stderr starts, which mostly names the kind of a crash.
    pub crash_kind: Vec<u8>,
}

impl Tasks<'_> {
    pub fn map(&self, map: u32, window: Range<u64>, stderr: Stderr) -> Result<Outcome> {
        self.run(TaskId::map(map), stderr, |control| self.job.map(map, window, control))
    }

    pub fn reduce(&self, id: TaskId) -> Result<TaskResult> {
        let (next, maps) = (AtomicUsize::new(0), self.job.plan.splits.len());
        let work = || {
            let indexes =
                std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|index| *index < maps);
            let segments: Result<Vec<_>> =
                indexes.map(|index| self.segment(index as u32, id.index)).collect();
            segments.inspect_err(|_| next.store(maps, Relaxed))
        };
        let segments = thread::scope(|scope| {
            let cores = mr_os::process::cores();
            let workers: Vec<_> = (0..cores.min(maps)).map(|_| scope.spawn(work)).collect();
            let ends =
                workers.into_iter().map(|worker| worker.join().map_err(|_| anyhow!("a map panicked"))?);
            ends.collect::<Result<Vec<_>>>()
        })?;
        let reduce = |control: &Control| self.job.reduce(id.index, segments.concat(), control);
        Ok(self.run(id, Stderr::Shown, reduce)?.result)
    }

    /// Runs a map, and keeps only what it has for one reduce.
    fn segment(&self, map: u32, reduce: u32) -> Result<Segment> {
        let result = self.map(map, ALL_RECORDS, Stderr::Hidden)?.result;
        result.map_err(|error| anyhow!("map {map} failed before the reduce could run: {error}"))?;
        let mut segment = self.job.segment(map, reduce)?;
        if let SegmentData::File { path: whole, range } = segment.data {
            let (mut file, path) = (File::open(&whole)?, whole.with_extension("segment"));
            file.seek(SeekFrom::Start(range.start))?;
            let len = io::copy(&mut file.take(range.end - range.start), &mut File::create(&path)?)?;
            fs::remove_file(whole)?;
            segment.data = SegmentData::File { path: path.into(), range: 0..len };
        }
        Ok(segment)
    }

    pub fn count_records(&self, split: &Split) -> Result<u64> {
        self.survey(|survey| survey.count(split))
    }

    pub fn find_record(&self, split: &Split, number: u64) -> Result<Option<(Place, Vec<u8>)>> {
        self.survey(|survey| survey.find(split, number))
    }

    fn survey<T: Send>(&self, work: impl FnOnce(Survey) -> Result<T> + Send) -> Result<T> {
        let Standalone { logic, spec, folder, .. } = self.job;
        self.watch(|control| work(Survey { logic, spec, control, scratch: folder }), |_| ())?
    }

    fn run(
        &self,
        id: TaskId,
        stderr: Stderr,
        work: impl FnOnce(&Control) -> TaskResult + Send,
    ) -> Result<Outcome> {
        let mut tail = Tail { path: self.job.log(id), stderr, ..Tail::default() };
        let limit = Duration::from_millis(self.job.spec.properties.get(&TASK_TIMEOUT).into());
        let mut last_active = (0, Instant::now());
        let result = self.watch(work, |control| {
            tail.follow(false);
            if control.activity() != last_active.0 {
                last_active = (control.activity(), Instant::now());
            } else if !limit.is_zero() && last_active.1.elapsed() > limit {
                control.cancel();
            }
        });
        tail.follow(true);
        let _ = fs::remove_file(&tail.path);
        let result = result?.map_err(|error| match error.kind {
            DiagnosticKind::Cancelled => {
                let seconds = limit.as_secs_f64();
                let cause =
                    format!("it read, wrote and reported nothing for {seconds} s ({})", TASK_TIMEOUT.key());
                Diagnostic::new(DiagnosticKind::Failed, format!("timed out: {cause}"))
            }
            _ => error,
        });
        Ok(Outcome { result, crash_kind: tail.crash_kind })
    }

    /// Does the work on a thread, and calls `look` meanwhile. A signal cancels it, and is an error.
    fn watch<T: Send>(
        &self,
        work: impl FnOnce(&Control) -> T + Send,
        mut look: impl FnMut(&Control),
    ) -> Result<T> {
        let (control, (sender, end)) = (&Control::default(), mpsc::channel());
        thread::scope(|scope| {
            scope.spawn(move || drop(sender.send(work(control))));
            loop {
                match end.recv_timeout(WATCH_INTERVAL) {
                    Err(RecvTimeoutError::Timeout) if self.stop.check().is_err() => control.cancel(),
                    Err(RecvTimeoutError::Timeout) => look(control),
                    end => return self.stop.check().and_then(|()| Ok(end?)),
                }
            }
        })
    }
}

/// Follows a task's log, whose size the engine limits.
#[derive(Default)]
struct Tail {
    path: PathBuf,
    file: Option<File>,
    stderr: Stderr,
    unfinished: Vec<u8>,
    crash_kind: Vec<u8>,
}

impl Tail {
    fn follow(&mut self, has_ended: bool) {
        // As in a job, trouble with the log does not fail the task.
        self.file = self.file.take().or_else(|| File::open(&self.path).ok());
        let _ = self.file.as_mut().map(|file| file.read_to_end(&mut self.unfinished));
        let whole = self.unfinished.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
        let lines: Vec<u8> =
            self.unfinished.drain(..if has_ended { self.unfinished.len() } else { whole }).collect();
        if let Some(last) = lines.rsplit(|byte| *byte == b'\n').find(|line| !line.trim_ascii().is_empty()) {
            self.crash_kind = last.trim_ascii().iter().copied().take_while(u8::is_ascii_alphabetic).collect();
        }
        if self.stderr == Stderr::Shown && !lines.is_empty() {
            say(&String::from_utf8_lossy(lines.strip_suffix(b"\n").unwrap_or(&lines)));
        }
    }
}

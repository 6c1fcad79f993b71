//! One running command. The task's own thread serves its three pipes, so none of them can block another.

use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use mr_core::diagnostic::{Diagnostic, DiagnosticKind};
use mr_core::properties::classes::Protocol;
use mr_core::properties::{EXIT_IS_FAILURE, HADOOP_COMPATIBLE, LINGER, MAY_STOP_EARLY};
use mr_core::text::count;
use mr_os::hints::widen_pipe;
use mr_os::usage::is_held_by;
use rustix::event::PollFlags;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, waitid};

use super::CommandLine;
use super::drain::Drain;
use super::environment::Environment;
use super::failure::{Failure, place};
use super::launch::{has_cut_off_stage, launch};
use super::pace::Pace;
use super::pipe_size::{MAX_PIPE_BYTES, PipeSize};
use crate::child::{CANNOT_RUN, EXIT_CHECK, NOT_FOUND, is_transient, wait_for};
use crate::input::{Filled, RecordBuffer};
use crate::limits::too_long;
use crate::permanent;
use crate::scan::count_lines;
use crate::stderr::Stderr;

/// After this the log says what a task waits for.
const NOTABLE_WAIT: Duration = Duration::from_secs(1);

/// Takes blocks of whole lines, and tells whether more are wanted.
type Next<'a> = &'a mut dyn FnMut(&[u8]) -> Result<bool>;

pub(super) struct Process<'a> {
    env: &'a Environment<'a>,
    line: CommandLine<'a>,
    /// Each pipe is taken out of it when closed.
    child: Child,
    lines: RecordBuffer,
    stderr: Stderr,
    /// None if it reads no text.
    lines_fed: Option<u64>,
    bytes_fed: u64,
    bytes_offered: u64,
    /// Set once it has closed its input before the end.
    bytes_read: Option<u64>,
    last_active: Instant,
    /// When a background process of the group was last seen holding the output.
    last_held: Instant,
    /// Set once the next command has stopped reading. A closed pipe would crash some, such as Python.
    drain: Option<Drain>,
    pace: Pace,
    pipe_size: PipeSize,
    has_told_wait: bool,
    is_reaped: bool,
}

impl<'a> Process<'a> {
    pub fn start(
        env: &'a Environment,
        line: CommandLine<'a>,
        reads: Protocol,
        writes: Protocol,
    ) -> Result<Self> {
        let mut child = launch(env, line)?;
        env.context.task.control.adopt_group(Pid::from_child(&child));
        let mut process = Self {
            env,
            line,
            stderr: Stderr::new(child.stderr.take().map(Into::into)),
            child,
            lines: RecordBuffer::new(
                (writes != Protocol::Text).then_some(1),
                env.context.limits.record_bytes,
                env.context.settings.get(&HADOOP_COMPATIBLE),
            ),
            lines_fed: (reads == Protocol::Text).then_some(0),
            bytes_fed: 0,
            bytes_offered: 0,
            bytes_read: None,
            last_active: Instant::now(),
            last_held: Instant::now(),
            drain: None,
            pace: Pace::default(),
            pipe_size: PipeSize::claim(),
            has_told_wait: false,
            is_reaped: false,
        };
        for pipe in process.pipes().into_iter().flatten() {
            rustix::io::ioctl_fionbio(pipe, true)?;
        }
        let widen = |bytes| process.pipes().into_iter().take(2).flatten().all(|pipe| widen_pipe(pipe, bytes));
        process.pace.has_wide_pipes =
            process.pipe_size.0.is_some_and(|bytes| widen(bytes) && bytes == MAX_PIPE_BYTES);
        Ok(process)
    }

    /// Writes whole lines, handing on the output meanwhile. False once the command, or a later one, has
    /// stopped reading.
    pub fn feed(&mut self, mut block: &[u8], next: Next) -> Result<bool> {
        self.bytes_offered += block.len() as u64;
        while !block.is_empty()
            && let Some(stdin) = &mut self.child.stdin
        {
            match stdin.write(block) {
                Ok(len) => {
                    self.lines_fed = self.lines_fed.map(|lines| lines + count_lines(&block[..len]));
                    self.bytes_fed += len as u64;
                    self.pace.count(len);
                    block = &block[len..];
                    if let Some(drain) = &mut self.drain {
                        *drain = Drain::default();
                    }
                    self.env.context.task.control.tick()?;
                }
                // Waiting for the end now makes a crash show before the rest of the input is read.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                    self.note_early_stop();
                    self.wait_for_end(next)?;
                }
                Err(error) if is_transient(&error) => self.serve(next)?,
                Err(error) => {
                    return Err(error).with_context(|| format!("cannot write to the {}", self.line.role));
                }
            }
        }
        Ok(self.child.stdin.is_some() && self.drain.is_none())
    }

    /// Ends the input, hands on the rest of the output, and fails if the command did.
    pub fn finish(&mut self, next: Next) -> Result<()> {
        if !self.is_reaped {
            self.wait_for_end(next)?;
        }
        // Our last write races with the command's exit: a rest that fits the pipe is noticed only if the
        // exit comes first. So such a rest never counts.
        let stop = self.bytes_read.filter(|read| self.bytes_offered - read > MAX_PIPE_BYTES as u64);
        let Some(read) = stop.filter(|_| !self.may_stop_early()) else { return Ok(()) };
        let (title, offered, place) = (self.line.title(), self.bytes_offered, place(self.env.split));
        let message = format!("{title} stopped reading after about {read} of {offered} bytes{place}");
        let hint =
            format!("does it hide an error? If it needs no more, pass -D {}=true", MAY_STOP_EARLY.key());
        Err(Diagnostic {
            kind: DiagnosticKind::Failed,
            message,
            hint,
            stderr: self.stderr.tail(),
            exit_status: None,
            record: None,
        }
        .into())
    }

    fn note_early_stop(&mut self) {
        if let Some(stdin) = self.child.stdin.take() {
            let in_pipe = rustix::io::ioctl_fionread(&stdin).unwrap_or(0);
            self.bytes_read = Some(self.bytes_fed.saturating_sub(in_pipe));
        }
    }

    fn may_stop_early(&self) -> bool {
        let settings = self.env.context.settings;
        self.drain.is_some()
            || self.line.ends_in_head()
            || settings.get(&MAY_STOP_EARLY)
            || !settings.get(&EXIT_IS_FAILURE)
    }

    fn wait_for_end(&mut self, next: Next) -> Result<()> {
        self.child.stdin = None;
        while self.child.stdout.is_some() || (self.stderr.pipe().is_some() && self.exit(false)?.is_none()) {
            self.serve(next)?;
        }
        self.exit(true)?;
        let status = self.reap()?;
        self.stderr.read_rest(self.env.context)?;
        self.check_status(status)
    }

    fn check_status(&self, status: ExitStatus) -> Result<()> {
        let (&Self { env, line, .. }, code, signal) = (self, status.code(), status.signal());
        let ending = || match code {
            Some(code) => format!("{} exited with status {code}", line.title()),
            None => format!("{} was killed by signal {}", line.title(), signal.unwrap_or_default()),
        };
        if self.is_success(code, signal) {
            let is_crash = code.is_none_or(|code| code >= CANNOT_RUN);
            if is_crash && !self.was_cut_off(code, signal) {
                env.context.warn(&format!("{}, which {}=false lets pass", ending(), EXIT_IS_FAILURE.key()));
            }
            return Ok(());
        }
        let fed = self.lines_fed.map_or_else(|| count(self.bytes_fed, "byte"), |lines| count(lines, "line"));
        // Commands read ahead, so the count is not the number of a bad line.
        let caution = if self.lines_fed > Some(2) { "; any of them may be the cause" } else { "" };
        let message = format!("{}, having been fed {fed}{}{caution}", ending(), place(env.split));
        Err(Failure { env, line, code, stderr: Some(&self.stderr.tail()) }.into_error(message))
    }

    fn is_success(&self, code: Option<i32>, signal: Option<i32>) -> bool {
        let never_ran = self.line.uses_shell && matches!(code, Some(CANNOT_RUN | NOT_FOUND));
        let is_strict = never_ran || self.env.context.settings.get(&EXIT_IS_FAILURE);
        code == Some(0) || self.was_cut_off(code, signal) || !is_strict
    }

    /// It died of writing to a stage, or to a later command, that had read enough.
    fn was_cut_off(&self, code: Option<i32>, signal: Option<i32>) -> bool {
        let pipe = Signal::PIPE.as_raw();
        (code == Some(128 + pipe) || signal == Some(pipe))
            && (self.drain.is_some() || (self.line.may_cut_off() && has_cut_off_stage(self.env, &self.child)))
    }

    fn pipes(&self) -> [Option<BorrowedFd<'_>>; 3] {
        let Child { stdin, stdout, .. } = &self.child;
        [stdin.as_ref().map(AsFd::as_fd), stdout.as_ref().map(AsFd::as_fd), self.stderr.pipe()]
    }

    /// Waits until a pipe is ready or a moment has passed, and reads what there is.
    fn serve(&mut self, next: Next) -> Result<()> {
        self.env.context.task.control.check()?;
        if let Some(pause) = self.pace.pause() {
            std::thread::sleep(pause);
        }
        let [stdin, stdout, stderr] = self.pipes();
        let [stdin, stdout, stderr] =
            wait_for([(stdin, PollFlags::OUT), (stdout, PollFlags::IN), (stderr, PollFlags::IN)])
                .context("cannot wait for a command")?;
        if stderr {
            self.stderr.read(self.env.context)?;
        }
        if stdout {
            self.read_stdout(next)?;
        }
        if stdin || stdout {
            self.last_active = Instant::now();
        } else if let Some(has_succeeded) = self.exit(false)? {
            self.wait_for_background(has_succeeded)?;
        }
        Ok(())
    }

    /// The shell has gone, but something that it started still holds a pipe. That may be the real
    /// writer, as in `tee >(sort)`, so it is waited for: outside the command's group, until it falls silent.
    fn wait_for_background(&mut self, has_succeeded: bool) -> Result<()> {
        if has_succeeded
            && self.drain.is_none()
            && let Some(stdout) = &self.child.stdout
        {
            let role = self.line.role;
            if self.last_active.elapsed() >= NOTABLE_WAIT && !std::mem::replace(&mut self.has_told_wait, true)
            {
                let note = format!(
                    "mr: the {role} has exited; waiting for a background process that holds its output\n"
                );
                self.env.context.log(note.as_bytes());
            }
            if is_held_by(Pid::from_child(&self.child), stdout.as_fd()) {
                self.last_held = Instant::now();
            }
            let limit = self.env.context.settings.get(&LINGER);
            if self.last_active.max(self.last_held).elapsed() < Duration::from_millis(limit.into()) {
                return Ok(());
            }
            return Err(permanent(format!(
                "{} has exited, but left a process that holds its output open and has been silent for {limit} ms\n\
                 hint: start a daemon with >/dev/null; for a slow writer, raise {}",
                self.line.title(),
                LINGER.key()
            )));
        }
        self.note_early_stop();
        self.child.stdout = None;
        Ok(())
    }

    fn read_stdout(&mut self, next: Next) -> Result<()> {
        let Some(stdout) = &mut self.child.stdout else { return Ok(()) };
        if let Some(drain) = &mut self.drain {
            match drain.read(stdout) {
                Ok(true) => self.env.context.task.control.tick()?,
                Err(error) if is_transient(&error) => {}
                Ok(false) | Err(_) => self.child.stdout = None,
            }
            return Ok(());
        }
        let role = self.line.role;
        match self.lines.fill(stdout) {
            Ok(Filled::More) => {
                self.env.context.task.control.tick()?;
                self.pace.count(self.lines.records().len());
                if !next(self.lines.records())? {
                    self.drain = Some(Drain::default());
                }
                Ok(())
            }
            Ok(Filled::End) => {
                self.child.stdout = None;
                self.lines.end_last_record();
                next(self.lines.records()).map(drop)
            }
            Ok(Filled::TooLong(limit)) => Err(too_long(&format!("a line that the {role} wrote"), limit)),
            Err(error) if is_transient(&error) => Ok(()),
            Err(error) => Err(error).with_context(|| format!("cannot read from the {role}")),
        }
    }

    /// Whether the shell succeeded, if it has exited. It is not reaped, so its group's id stays ours.
    fn exit(&self, wait: bool) -> Result<Option<bool>> {
        let mut options = WaitIdOptions::EXITED | WaitIdOptions::STOPPED | WaitIdOptions::NOWAIT;
        options.set(WaitIdOptions::NOHANG, !wait);
        loop {
            let status =
                rustix::io::retry_on_intr(|| waitid(WaitId::Pid(Pid::from_child(&self.child)), options))?;
            let Some(signal) = status.and_then(|status| status.stopping_signal()) else {
                return Ok(
                    status.map(|status| self.is_success(status.exit_status(), status.terminating_signal()))
                );
            };
            if [Signal::TTIN, Signal::TTOU].map(Signal::as_raw).contains(&signal) {
                return Err(permanent(format!(
                    "{} asked at the terminal, where a task cannot be answered\n\
                     hint: make it ask nothing, as with `ssh -o BatchMode=yes`, `sudo -n` or `gpg --batch`",
                    self.line.title()
                )));
            }
            if !wait {
                return Ok(None);
            }
            // Someone has frozen it, and may let it go on.
            std::thread::sleep(EXIT_CHECK);
        }
    }

    fn reap(&mut self) -> io::Result<ExitStatus> {
        self.env.context.task.control.end_group(Pid::from_child(&self.child));
        self.is_reaped = true;
        self.child.wait()
    }
}

impl Drop for Process<'_> {
    fn drop(&mut self) {
        if !self.is_reaped {
            let _ = self.reap();
        }
    }
}

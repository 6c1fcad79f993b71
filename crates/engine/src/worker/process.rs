//! A worker's process. Its standard input is a socket, which carries frames both ways: a byte for the kind, four for the
//! length, and the body. What it prints goes to the log of the attempt at hand.

use std::io::{self, ErrorKind, PipeReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Child;

use anyhow::{Context as _, Error, Result};
use mr_core::diagnostic::{Diagnostic, DiagnosticKind};
use mr_core::properties::{MAP_MEMORY_MB, REDUCE_MEMORY_MB};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

use super::messages::{Command, Failure};
use crate::errors::is_transient;
use crate::limits::too_long;
use crate::stderr::Stderr;
use crate::{Context, permanent};

/// How often a silent worker is checked for having exited while a child of its own holds the socket.
const EXIT_CHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
/// With these statuses a worker says that it can never start here.
const CANNOT_START: [i32; 2] = [126, 127];
/// More than its pipe holds.
const LAST_READS: usize = 256;

/// It is killed when dropped, with all of its process group.
pub(crate) struct Process {
    child: Child,
    socket: UnixStream,
    /// None once it is closed.
    output: Option<PipeReader>,
    stderr: Stderr,
}

impl Process {
    /// `if_missing` ends the error for a program that cannot be run.
    pub fn start(mut command: std::process::Command, if_missing: &str) -> Result<Self> {
        let ((socket, theirs), (output, writer)) = (UnixStream::pair()?, io::pipe()?);
        command.process_group(0).env_remove("MR_TOKEN");
        let child = command.stdin(OwnedFd::from(theirs)).stdout(writer.try_clone()?).stderr(writer).spawn();
        let child = child.map_err(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::PermissionDenied => {
                permanent(format!("cannot run the worker {:?}: {error}{if_missing}", command.get_program()))
            }
            _ => Error::from(error).context("cannot start a worker"),
        })?;
        let process = Self { child, socket, output: Some(output), stderr: Stderr::default() };
        process.socket.set_nonblocking(true)?;
        process.output.iter().try_for_each(|output| rustix::io::ioctl_fionbio(output, true))?;
        Ok(process)
    }

    pub fn id(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// It is not reaped, so its group's id stays ours.
    pub fn has_exited(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT | WaitIdOptions::NOHANG;
        !matches!(waitid(WaitId::Pid(self.id()), options), Ok(None))
    }

    pub fn send(&mut self, command: Command, body: &[u8], context: &Context) -> Result<()> {
        let head = [&[command as u8][..], &u32::try_from(body.len())?.to_le_bytes()].concat();
        let mut slices = [&head[..], body].map(io::IoSlice::new);
        let mut left = &mut slices[..];
        while !left.is_empty() {
            match self.socket.write_vectored(left) {
                Ok(len) => io::IoSlice::advance_slices(&mut left, len),
                Err(error) if is_transient(&error) => self.wait(PollFlags::OUT, context)?,
                Err(_) => return Err(self.explain_end(context)),
            }
        }
        Ok(())
    }

    /// Gives the kind of the next frame.
    pub fn receive(&mut self, body: &mut Vec<u8>, context: &Context) -> Result<u8> {
        let mut head = [0; 5];
        self.fill(&mut head, context)?;
        let [kind, len @ ..] = head;
        // A frame is a batch of small records, or one large record.
        let (len, limit) = (u32::from_le_bytes(len) as usize, context.limits.record_bytes);
        if len > 2 * limit {
            return Err(too_long("a record that the worker wrote", limit));
        }
        body.resize(len, 0);
        self.fill(body, context)?;
        context.task.control.tick().map(|()| kind)
    }

    fn fill(&mut self, mut left: &mut [u8], context: &Context) -> Result<()> {
        while !left.is_empty() {
            match self.socket.read(left) {
                Ok(len @ 1..) => left = &mut left[len..],
                Err(error) if is_transient(&error) => self.wait(PollFlags::IN, context)?,
                _ => return Err(self.explain_end(context)),
            }
        }
        Ok(())
    }

    /// Until the socket is ready or a moment has passed. Meanwhile the log is kept up.
    fn wait(&mut self, wanted: PollFlags, context: &Context) -> Result<()> {
        context.task.control.check()?;
        let mut polled = vec![PollFd::new(&self.socket, wanted)];
        polled.extend(self.output.as_ref().map(|output| PollFd::new(output, PollFlags::IN)));
        match poll(&mut polled, Some(&EXIT_CHECK)) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error).context("cannot wait for the worker"),
        }
        let [is_ready, has_printed] =
            [0, 1].map(|at| polled.get(at).is_some_and(|one| !one.revents().is_empty()));
        if has_printed {
            self.read_output(context)?;
        }
        if !is_ready && self.has_exited() {
            // What it sent last may have come since the poll. After that, a read now finds the end.
            self.socket.shutdown(std::net::Shutdown::Both)?;
        }
        Ok(())
    }

    /// Tells whether there may be more right now.
    fn read_output(&mut self, context: &Context) -> Result<bool> {
        let (Some(output), mut bytes) = (&mut self.output, [0; 16 << 10]) else { return Ok(false) };
        match output.read(&mut bytes) {
            Ok(len @ 1..) => return self.stderr.take(&bytes[..len], context).map(|()| true),
            Err(error) if is_transient(&error) => {}
            _ => self.output = None,
        }
        Ok(false)
    }

    /// At the end of an attempt. Gives the last lines of its log.
    pub fn close_log(&mut self, context: &Context) -> Result<String> {
        for _ in 0..LAST_READS {
            if !self.read_output(context)? {
                break;
            }
        }
        self.stderr.take(&[], context)?;
        Ok(std::mem::take(&mut self.stderr).tail())
    }

    /// Its traceback ends the attempt's log.
    pub fn read_failure(&mut self, body: &[u8], context: &Context) -> Result<Failure> {
        let failure: Failure = serde_json::from_slice(body)?;
        self.close_log(context)?;
        context.log(failure.traceback.as_bytes());
        Ok(failure)
    }

    /// For a worker that has gone with no result, which is a failure whatever its status.
    fn explain_end(&mut self, context: &Context) -> Error {
        // It closes the socket a moment before its status can be had.
        for _ in 0..20 {
            if !self.has_exited() {
                std::thread::sleep(std::time::Duration::from_nanos(EXIT_CHECK.tv_nsec as u64));
            }
        }
        context.task.control.end_group(self.id());
        let (status, stderr) =
            (self.child.wait().unwrap_or_default(), self.close_log(context).unwrap_or_default());
        let (kind, text) = match (status.code(), status.signal()) {
            (Some(code), _) if CANNOT_START.contains(&code) => {
                (DiagnosticKind::Permanent, "the worker cannot start".into())
            }
            (Some(code), _) => (
                DiagnosticKind::Failed,
                format!("the worker exited with status {code} in the middle of its task"),
            ),
            (_, Some(signal)) if signal == Signal::KILL.as_raw() => (
                DiagnosticKind::Failed,
                format!(
                    "the worker was killed by signal {signal}\nhint: the system does that when memory runs out; use less, or raise {} and {}",
                    MAP_MEMORY_MB.key(),
                    REDUCE_MEMORY_MB.key()
                ),
            ),
            (_, signal) => (
                DiagnosticKind::Failed,
                format!("the worker was killed by signal {}", signal.unwrap_or_default()),
            ),
        };
        Diagnostic { stderr, exit_status: status.code(), ..Diagnostic::new(kind, text) }.into()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT | WaitIdOptions::NOHANG;
        // Once it has been reaped, its id may be another's.
        if waitid(WaitId::Pid(self.id()), options).is_ok() {
            let _ = kill_process_group(self.id(), Signal::KILL);
            let _ = self.child.wait();
        }
    }
}

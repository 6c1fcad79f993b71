//! A worker's process. Its standard input is a socket, which carries frames both ways: a byte for the kind, four for the
//! length, and the body. What it prints goes to the log of the attempt at hand.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Child;

use anyhow::{Context as _, Error, Result};
use mr_core::container_env::TOKEN_VARIABLE;
use mr_core::diagnostic::{Diagnostic, DiagnosticKind};
use mr_core::properties::{MAP_MEMORY_MB, REDUCE_MEMORY_MB};
use rustix::event::PollFlags;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitIdStatus, kill_process_group, waitid};

use super::messages::{Command, Done, Failure};
use crate::child::{CANNOT_RUN, EXIT_CHECK, NOT_FOUND, is_transient, wait_for};
use crate::limits::too_long;
use crate::stderr::Stderr;
use crate::{Context, permanent};

/// It is killed when dropped, with all of its process group.
pub(crate) struct Process {
    child: Child,
    socket: UnixStream,
    /// Its stdout shares this pipe.
    stderr: Stderr,
}

impl Process {
    /// `if_missing` ends the error for a program that cannot be run.
    pub fn start(mut command: std::process::Command, if_missing: &str) -> Result<Self> {
        let ((socket, theirs), (output, writer)) = (UnixStream::pair()?, io::pipe()?);
        command.process_group(0).env_remove(TOKEN_VARIABLE);
        let child = command.stdin(OwnedFd::from(theirs)).stdout(writer.try_clone()?).stderr(writer).spawn();
        let child = child.map_err(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::PermissionDenied => {
                permanent(format!("cannot run the worker {:?}: {error}{if_missing}", command.get_program()))
            }
            _ => Error::from(error).context("cannot start a worker"),
        })?;
        let process = Self { child, socket, stderr: Stderr::new(Some(output.into())) };
        process.socket.set_nonblocking(true)?;
        process.stderr.pipe().map_or(Ok(()), |pipe| rustix::io::ioctl_fionbio(pipe, true))?;
        Ok(process)
    }

    pub fn id(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn has_exited(&self) -> bool {
        !matches!(self.peek_at_exit(), Ok(None))
    }

    /// It is not reaped, so its group's id stays ours. This fails if it has been reaped before.
    fn peek_at_exit(&self) -> rustix::io::Result<Option<WaitIdStatus>> {
        waitid(WaitId::Pid(self.id()), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT | WaitIdOptions::NOHANG)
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
        let [is_ready, has_printed] =
            wait_for([(Some(self.socket.as_fd()), wanted), (self.stderr.pipe(), PollFlags::IN)])
                .context("cannot wait for the worker")?;
        if has_printed {
            self.stderr.read(context)?;
        }
        if !is_ready && self.has_exited() {
            // What it sent last may have come since the poll. After that, a read now finds the end.
            self.socket.shutdown(std::net::Shutdown::Both)?;
        }
        Ok(())
    }

    /// At the end of an attempt. Gives the last lines of its log.
    fn close_log(&mut self, context: &Context) -> Result<String> {
        self.stderr.read_rest(context)?;
        let tail = self.stderr.tail();
        self.stderr.forget_tail();
        Ok(tail)
    }

    /// Takes the counters of an attempt that has succeeded, and ends its log.
    pub fn read_success(&mut self, body: &[u8], context: &Context) -> Result<Done> {
        let done: Done = serde_json::from_slice(body)?;
        done.count(context)?;
        self.close_log(context).map(|_| done)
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
                std::thread::sleep(EXIT_CHECK);
            }
        }
        context.task.control.end_group(self.id());
        let (status, stderr) =
            (self.child.wait().unwrap_or_default(), self.close_log(context).unwrap_or_default());
        let never_starts = matches!(status.code(), Some(CANNOT_RUN | NOT_FOUND));
        let text = match (status.code(), status.signal().unwrap_or_default()) {
            _ if never_starts => "the worker cannot start".into(),
            (Some(code), _) => format!("the worker exited with status {code} in the middle of its task"),
            (None, signal) if signal == Signal::KILL.as_raw() => format!(
                "the worker was killed by signal {signal}\nhint: the system does that when memory runs out; use less, or raise {} and {}",
                MAP_MEMORY_MB.key(),
                REDUCE_MEMORY_MB.key()
            ),
            (None, signal) => format!("the worker was killed by signal {signal}"),
        };
        let kind = if never_starts { DiagnosticKind::Permanent } else { DiagnosticKind::Failed };
        Diagnostic { stderr, exit_status: status.code(), ..Diagnostic::new(kind, text) }.into()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Once it has been reaped, its id may be another's.
        if self.peek_at_exit().is_ok() {
            let _ = kill_process_group(self.id(), Signal::KILL);
            let _ = self.child.wait();
        }
    }
}

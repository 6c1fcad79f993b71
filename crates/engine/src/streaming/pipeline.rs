//! Commands, each piped into the next, with records going in at one end and coming out at the other.

use anyhow::Result;

use super::CommandLine;
use super::environment::Environment;
use super::process::Process;
use super::protocol::{Cutter, Cutting, Joining};
use super::records::{Records, Shape};

/// How much is gathered for one write to a command.
const BATCH_BYTES: usize = 128 << 10;

/// Some commands, and how they read and write.
#[derive(Clone, Debug)]
pub(super) struct Chain {
    /// Each with its role. With none, bytes pass straight through.
    pub commands: Vec<(&'static str, String)>,
    pub joining: Joining,
    pub cutting: Cutting,
}

pub(super) struct Pipeline<'a, R> {
    processes: Vec<Process<'a>>,
    joining: &'a Joining,
    /// Of the records that go in.
    shape: Shape,
    batch: Vec<u8>,
    cutter: Cutter<'a, R>,
}

impl Chain {
    pub fn start<'a, R: Records>(
        &'a self,
        env: &'a Environment,
        shape: Shape,
        output: &'a mut R,
    ) -> Result<Pipeline<'a, R>> {
        let (reads, writes) = (self.joining.protocol, self.cutting.protocol);
        let processes = self.commands.iter().map(|(role, text)| {
            Process::start(env, CommandLine::new(role, text, env.context.settings), reads, writes)
        });
        let role = self.commands.last().map_or("mapper", |(role, _)| role);
        Ok(Pipeline {
            processes: processes.collect::<Result<_>>()?,
            joining: &self.joining,
            shape,
            batch: Vec::new(),
            cutter: Cutter::new(&self.cutting, role, env.context.limits.record_bytes, output),
        })
    }
}

impl<R: Records> Records for Pipeline<'_, R> {
    #[inline(always)]
    fn put(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        self.joining.append(self.shape, key, value, &mut self.batch);
        if self.batch.len() >= BATCH_BYTES {
            feed(&mut self.processes, &self.batch, &mut |block| self.cutter.take(block))?;
            self.batch.clear();
        }
        Ok(())
    }
}

impl<R: Records> Pipeline<'_, R> {
    /// Hands over whole lines as they are. Not to be mixed with `put`.
    pub fn feed(&mut self, lines: &[u8]) -> Result<()> {
        feed(&mut self.processes, lines, &mut |block| self.cutter.take(block)).map(drop)
    }

    pub fn finish(mut self) -> Result<()> {
        let (mut rest, mut output) = (&mut self.processes[..], |block: &[u8]| self.cutter.take(block));
        feed(rest, &self.batch, &mut output)?;
        while let [first, later @ ..] = rest {
            first.finish(&mut |block| feed(later, block, &mut output))?;
            rest = later;
        }
        self.cutter.finish()
    }
}

/// Tells whether more is wanted.
fn feed(
    processes: &mut [Process],
    block: &[u8],
    output: &mut dyn FnMut(&[u8]) -> Result<()>,
) -> Result<bool> {
    match processes {
        [] => output(block).map(|()| true),
        [first, later @ ..] => first.feed(block, &mut |block| feed(later, block, output)),
    }
}

//! A task's share of the job's output. It gathers records, and hands them to the output format in large pieces.

use anyhow::Result;
use mr_core::counters::Counter;
use mr_core::ids::TaskKind;
use mr_core::properties::OUTPUT_BASE_NAME;
use mr_core::schema::Schema;
use mr_rows::Row;

use crate::Context;
use crate::output::{self, Form, OutputFormat, append_pair};
use crate::scan::count_lines;

const NAMED_OUTPUTS: &str = "Named output records";
pub(crate) const WRITE_BYTES: usize = 256 << 10;

pub struct Part<'a> {
    context: &'a Context<'a>,
    form: Form,
    target: Target<'a>,
    buffer: Vec<u8>,
    records: u64,
}

enum Target<'a> {
    Format(Box<dyn OutputFormat + 'a>),
    /// Another thread's part.
    Passed(&'a dyn Fn(Vec<u8>) -> Result<()>),
}

impl<'a> Part<'a> {
    pub(crate) fn create(context: &'a Context<'a>) -> Result<Self> {
        let name = context.file_name(&context.settings.get(&OUTPUT_BASE_NAME), |input| input.into());
        Self::open(context, name, Form::of(context.settings))
    }

    /// For a thread that makes a stretch of another's part.
    pub(crate) fn passing_to(context: &'a Context<'a>, pass: &'a dyn Fn(Vec<u8>) -> Result<()>) -> Self {
        Self {
            context,
            form: Form::of(context.settings),
            target: Target::Passed(pass),
            buffer: passed_buffer(),
            records: 0,
        }
    }

    /// One more file of text, such as `errors-m-00003`. It joins the output when `keep` is called.
    pub fn named(context: &'a Context<'a>, name: &str) -> Result<Self> {
        let kind = if context.task.attempt.task.kind == TaskKind::Map { 'm' } else { 'r' };
        Self::open(
            context,
            context.file_name(&format!("{name}-{kind}"), |input| format!("{name}/{input}")),
            Form::Text,
        )
    }

    pub fn keep(self, name: &str) -> Result<()> {
        self.finish((NAMED_OUTPUTS, name))
    }

    fn open(context: &'a Context<'a>, name: String, form: Form) -> Result<Self> {
        let format = output::open(context, name, form)?;
        Ok(Self { context, form, target: Target::Format(format), buffer: Vec::new(), records: 0 })
    }

    /// For `Pairs`, records go to `write_pair`, and else to `write_record`.
    #[inline]
    pub fn form(&self) -> Form {
        self.form
    }

    /// Writes one record, which `fill` appends to the vector.
    #[inline]
    pub fn write_record(&mut self, fill: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        fill(&mut self.buffer);
        self.count(1);
        if self.buffer.len() >= WRITE_BYTES { self.flush() } else { Ok(()) }
    }

    /// `append` is called with 0 for the key, and then with 1 for the value.
    pub fn write_pair(&mut self, append: impl FnMut(usize, &mut Vec<u8>)) -> Result<()> {
        self.write_record(|bytes| append_pair(bytes, append))
    }

    /// Writes whole lines, each of which is a record.
    pub(crate) fn write_lines(&mut self, lines: &[u8]) -> Result<()> {
        self.count(count_lines(lines));
        for piece in lines.chunks(if self.form == Form::Text { WRITE_BYTES } else { usize::MAX }) {
            self.buffer.extend_from_slice(piece);
            if self.buffer.len() >= WRITE_BYTES {
                self.flush()?;
            }
        }
        Ok(())
    }

    pub(crate) fn write_rows<'r>(
        &mut self,
        rows: impl Iterator<Item = Row<'r>>,
        is_only_file: bool,
    ) -> Result<()> {
        self.context.task.control.note_record();
        self.flush()?;
        let Target::Format(format) = &mut self.target else {
            unreachable!("only a reduce passes its part on")
        };
        format.write_rows(&mut rows.inspect(|_| self.records += 1), is_only_file)
    }

    /// As `OutputFormat::declare`.
    pub(crate) fn declare(&mut self, columns: &Schema) -> Result<()> {
        self.flush()?;
        if let Target::Format(format) = &mut self.target { format.declare(columns) } else { Ok(()) }
    }

    pub(crate) fn write_counted_elsewhere(&mut self, records: Vec<u8>) -> Result<()> {
        self.buffer = records;
        self.flush()
    }

    /// Counts the records under `counter`, and adds the files that were staged to the attempt's output.
    pub(crate) fn finish(mut self, counter: Counter) -> Result<()> {
        self.flush()?;
        self.context.count(counter, self.records);
        if let Target::Format(format) = self.target { format.finish() } else { Ok(()) }
    }

    #[inline]
    fn count(&mut self, records: u64) {
        if self.records == 0 && records > 0 {
            self.context.task.control.note_record();
        }
        self.records += records;
    }

    fn flush(&mut self) -> Result<()> {
        self.context.task.control.tick()?;
        match &mut self.target {
            _ if self.buffer.is_empty() => Ok(()),
            Target::Passed(pass) => pass(std::mem::replace(&mut self.buffer, passed_buffer())),
            Target::Format(format) => format.write(&self.buffer).map(|()| self.buffer.clear()),
        }
    }
}

/// With room for the record that fills it, which would otherwise double it.
fn passed_buffer() -> Vec<u8> {
    Vec::with_capacity(WRITE_BYTES + WRITE_BYTES / 16)
}

//! Giving a map's input to its commands, and finding the records that kill them, for `--max-errors`.
//!
//! With that flag, what the commands print waits on the disk until they have succeeded. If they fail, they are tried on halves
//! of the input, with no effect, down to single records. Then they run once more on all but those, so the result is that of an
//! input which never had them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::ops::Range;

use anyhow::{Result, anyhow};
use mr_core::diagnostic::{Diagnostic, DiagnosticKind};
use mr_core::properties::classes::InputFormat;
use mr_core::properties::{INPUT_FORMAT, MAX_ERRORS};

use super::environment::Environment;
use super::pipeline::{Chain, Pipeline};
use super::records::{Records, Shape, pack_value, unpack_value};
use crate::Input;

/// The search holds so much of the input at a time.
const SEARCHED_BYTES: usize = 16 << 20;
/// How many good records a suspect is tried after.
const GOOD_RECORDS: usize = 100;

/// Each record's number in the split, with what it does to the commands.
type Culprits = BTreeMap<u64, String>;

pub(super) struct Feeder<'a> {
    pub chain: &'a Chain,
    pub env: &'a Environment<'a>,
    /// Of the input's records. None if the commands get only their values.
    pub shape: Option<Shape>,
}

impl Feeder<'_> {
    pub fn run(&self, input: &mut Input, output: &mut impl Records) -> Result<()> {
        if !input.tolerates_errors() || self.chain.commands.is_empty() {
            return self.feed(input, &Culprits::new(), output);
        }
        let (context, path) = (self.env.context, self.env.context.scratch_file()?);
        let (counters, mut spool) = (
            context.output.borrow().counters.clone(),
            BufWriter::new(File::options().read(true).write(true).create_new(true).open(&path)?),
        );
        let mut scratch = Vec::new();
        let first = self.feed(input, &Culprits::new(), &mut |key: &[u8], value: Option<&[u8]>| {
            let mut sides = [key, pack_value(value, &mut scratch)].into_iter();
            Ok(sides.try_for_each(|side| {
                spool.write_all(&(side.len() as u32).to_le_bytes()).and_then(|()| spool.write_all(side))
            })?)
        });
        let Some(cause) = cause_of(&first) else {
            return first.and_then(|()| replay(spool.into_inner()?, output));
        };
        drop(spool);
        fs::remove_file(path)?;
        // Then no record is to blame.
        let on_nothing = self.try_on(b"")?;
        if on_nothing.as_ref() == Some(&cause) {
            return first;
        }
        let culprits = if self.is_whole_file() {
            Culprits::new()
        } else {
            input.rewind().and_then(|()| self.search(input, on_nothing))?
        };
        context.output.borrow_mut().counters = counters;
        mr_os::removal::remove_tree(&context.side_files())?;
        fs::create_dir(context.side_files())?;
        if self.is_whole_file() {
            return input.reject_whole_file(anyhow!(cause));
        }
        input.rewind()?;
        self.feed(input, &culprits, output)
    }

    /// A command that fails on some record is left to its map, which can say where that is.
    pub fn sample(&self, input: &mut Input, output: &mut impl Records) -> Result<()> {
        let result = self.feed(input, &Culprits::new(), output);
        if cause_of(&result).is_some() { Ok(()) } else { result }
    }

    fn is_whole_file(&self) -> bool {
        self.env.context.settings.get(&INPUT_FORMAT) == InputFormat::WholeFile
            && self.shape.is_none()
            && !self.chain.commands.is_empty()
    }

    fn start<'p, R: Records>(&'p self, output: &'p mut R) -> Result<Pipeline<'p, R>> {
        self.chain.start(self.env, self.shape.unwrap_or(Shape::TEXT), output)
    }

    /// As the commands read it.
    fn append(&self, key: &[u8], value: &[u8], bytes: &mut Vec<u8>) {
        match self.shape {
            Some(shape) => self.chain.joining.append(shape, key, Some(value), bytes),
            None => self.chain.joining.append(Shape::TEXT, value, None, bytes),
        }
    }

    /// All of the input is read even if the commands stop early, so that neither the counters nor the discovery of damage
    /// depend on timing.
    fn feed(&self, input: &mut Input, culprits: &Culprits, output: &mut impl Records) -> Result<()> {
        let (mut pipeline, mut bytes) = (self.start(output)?, Vec::new());
        if self.is_whole_file() {
            input.stream_whole_file(|chunk| pipeline.feed(chunk))?;
        }
        while input.advance(false)? {
            if self.shape.is_none() && input.values_are_lines() && culprits.is_empty() {
                pipeline.feed(input.block().bytes)?;
                continue;
            }
            bytes.clear();
            input.for_each_pair(|number, key, value| {
                let Some(cause) = culprits.get(&number) else {
                    self.append(key, value, &mut bytes);
                    return Ok(());
                };
                input.reject(number, anyhow!("{cause}"))
            })?;
            pipeline.feed(&bytes)?;
        }
        pipeline.finish()
    }

    /// What these records do to the commands, if they kill them.
    fn try_on(&self, records: &[u8]) -> Result<Option<String>> {
        let mut ignore = |_: &[u8], _: Option<&[u8]>| Ok(());
        let mut pipeline = self.start(&mut ignore)?;
        let result = pipeline.feed(records).and_then(|()| pipeline.finish());
        self.env.context.task.control.check()?;
        cause_of(&result).map_or_else(|| result.map(|()| None), |cause| Ok(Some(cause)))
    }

    /// It stops once it has more than the job allows. `on_nothing` is how the commands fail with no input, as `grep` does
    /// with no match, and that is never a record's fault.
    fn search(&self, input: &mut Input, on_nothing: Option<String>) -> Result<Culprits> {
        let limit = self.env.context.settings.get(&MAX_ERRORS) as usize;
        let (mut culprits, mut has_more) = (Culprits::new(), true);
        let try_on = |records: &[u8]| {
            anyhow::Ok(self.try_on(records)?.filter(|cause| Some(cause) != on_nothing.as_ref()))
        };
        while has_more && culprits.len() <= limit {
            let (mut bytes, mut starts) = (Vec::new(), Vec::new());
            while bytes.len() < SEARCHED_BYTES && has_more {
                has_more = input.advance(false)?;
                if has_more {
                    input.for_each_pair(|number, key, value| {
                        starts.push((number, bytes.len()));
                        self.append(key, value, &mut bytes);
                        Ok(())
                    })?;
                }
            }
            let offset = |index: usize| starts.get(index).map_or(bytes.len(), |(_, start)| *start);
            let (mut windows, mut suspects, mut good) =
                (Vec::from_iter(Some(0..starts.len()).filter(|all| !all.is_empty())), Vec::new(), 0..0);
            // Each bad record may bring two good neighbours under suspicion.
            while let Some(Range { start, end }) = windows.pop().filter(|_| suspects.len() <= 3 * (limit + 1))
            {
                match try_on(&bytes[offset(start)..offset(end)])? {
                    None if end - start > good.len() && good.len() < GOOD_RECORDS => good = start..end,
                    None => {}
                    Some(_) if end - start == 1 => suspects.push(start),
                    Some(_) => windows.extend([start.midpoint(end)..end, start..start.midpoint(end)]),
                }
            }
            // A command may need several records, as for a variance. So a suspect must also fail it after good ones.
            let good_records = &bytes[offset(good.start)..offset(good.end.min(good.start + GOOD_RECORDS))];
            for index in suspects {
                let cause = try_on(&[good_records, &bytes[offset(index)..offset(index + 1)]].concat())?;
                culprits.extend(cause.map(|cause| (starts[index].0, cause)));
            }
        }
        Ok(culprits)
    }
}

/// Of a command's failure that other input might not bring. It is the same on every node.
fn cause_of(result: &Result<()>) -> Option<String> {
    let failure = result.as_ref().err()?.downcast_ref::<Diagnostic>()?;
    let ending = match (failure.kind, failure.exit_status) {
        (DiagnosticKind::Failed, Some(status)) => format!("the mapper exited with status {status}"),
        (DiagnosticKind::Failed, None) => "the mapper failed".into(),
        _ => return None,
    };
    Some(match failure.stderr.lines().map(str::trim).rfind(|line| !line.is_empty()) {
        Some(last) => format!("{ending}: {last}"),
        None => ending,
    })
}

fn replay(mut spool: File, output: &mut impl Records) -> Result<()> {
    spool.rewind()?;
    let (mut spool, mut sides) = (BufReader::with_capacity(128 << 10, spool), [Vec::new(), Vec::new()]);
    while !spool.fill_buf()?.is_empty() {
        for side in &mut sides {
            let mut len = [0; 4];
            spool.read_exact(&mut len)?;
            side.resize(u32::from_le_bytes(len) as usize, 0);
            spool.read_exact(side)?;
        }
        output.put(&sides[0], unpack_value(&sides[1]))?;
    }
    Ok(())
}

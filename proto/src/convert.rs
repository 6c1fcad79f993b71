//! Between the wire's records and those of `mr-core`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Error, Result, bail};
use mr_core::allocation::{Exit, ExitCause, Headroom, Request, UserIds};
use mr_core::client_view::{ClientView, Fetch, SharedFolder};
use mr_core::counters::Counters;
use mr_core::events::Cause;
use mr_core::ids::{AttemptId, NodeId, TaskId, TaskKind};
use mr_core::job::{Commands, Java, JobSpec, Program, Worker};
use mr_core::location::Location;
use mr_core::properties::Properties;
use mr_core::resources::Resources;
use mr_core::resume::{Kept, Line, Resumption, Unit};
use mr_core::task::{InputFile, Load, Opaque, PartColumns, Piece, Split, TaskOutput, TaskResult, TaskState};

use crate::generated as wire;
use crate::generated::job_spec::Program as WireProgram;

/// For an enum whose variants have the same names on the wire.
macro_rules! same_variants {
    ($from:ty => $to:ty: $($variant:ident),+) => {
        impl From<$from> for $to {
            fn from(value: $from) -> Self {
                match value { $(<$from>::$variant => Self::$variant),+ }
            }
        }
    };
}

same_variants!(TaskKind => wire::TaskKind: Map, Reduce);
same_variants!(wire::TaskKind => TaskKind: Map, Reduce);
same_variants!(TaskState => wire::TaskState: Pending, Scheduled, Assigned, Completed);
same_variants!(wire::TaskState => TaskState: Pending, Scheduled, Assigned, Completed);
same_variants!(ExitCause => wire::ExitCause: Finished, Failed, Killed, Unrunnable);
same_variants!(Cause => wire::Cause: JobStarted, Retry, Preemption, Speculation, RampUp, RampDown, Room, End, JobEnding);

impl From<Resources> for wire::Resources {
    fn from(size: Resources) -> Self {
        Self { memory_mb: size.memory_mb, vcores: size.vcores }
    }
}

/// Caps each dimension, so that no sum or product of sizes from a peer can overflow.
impl From<wire::Resources> for Resources {
    fn from(size: wire::Resources) -> Self {
        Self::new(size.memory_mb, size.vcores).min(Self::new(u32::MAX.into(), u32::MAX.into()))
    }
}

impl From<UserIds> for wire::UserIds {
    fn from(UserIds { first, count }: UserIds) -> Self {
        Self { first, count }
    }
}

impl From<wire::UserIds> for UserIds {
    fn from(wire::UserIds { first, count }: wire::UserIds) -> Self {
        Self { first, count }
    }
}

impl From<Request> for wire::Request {
    fn from(request: Request) -> Self {
        Self {
            number: request.number,
            priority: request.priority,
            size: Some(request.size.into()),
            near: request.near.iter().map(ToString::to_string).collect(),
        }
    }
}

impl From<wire::Request> for Request {
    fn from(request: wire::Request) -> Self {
        Self {
            number: request.number,
            priority: request.priority,
            size: request.size.unwrap_or_default().into(),
            near: request.near.into_iter().map(Into::into).collect(),
        }
    }
}

impl From<Headroom> for wire::Headroom {
    fn from(
        Headroom { room, is_blocked, memory_step_mb, nodes, last_request, others_wait, draining }: Headroom,
    ) -> Self {
        let (room, draining) = (Some(room.into()), draining.iter().map(NodeId::to_string).collect());
        Self { room, is_blocked, memory_step_mb, nodes, last_request, others_wait, draining }
    }
}

impl From<wire::Headroom> for Headroom {
    fn from(headroom: wire::Headroom) -> Self {
        let wire::Headroom { room, is_blocked, memory_step_mb, nodes, last_request, others_wait, draining } =
            headroom;
        let (room, draining) =
            (room.unwrap_or_default().into(), draining.iter().map(|node| NodeId::new(node)).collect());
        Self { room, is_blocked, memory_step_mb, nodes, last_request, others_wait, draining }
    }
}

impl From<Exit> for wire::Exit {
    fn from(exit: Exit) -> Self {
        Self {
            cause: wire::ExitCause::from(exit.cause).into(),
            message: exit.message,
            log_tail: exit.log_tail,
        }
    }
}

impl TryFrom<wire::Exit> for Exit {
    type Error = Error;

    fn try_from(exit: wire::Exit) -> Result<Self> {
        let cause = match exit.cause() {
            wire::ExitCause::Unspecified => bail!("a container ended for the unknown cause {}", exit.cause),
            wire::ExitCause::Finished => ExitCause::Finished,
            wire::ExitCause::Failed => ExitCause::Failed,
            wire::ExitCause::Killed => ExitCause::Killed,
            wire::ExitCause::Unrunnable => ExitCause::Unrunnable,
        };
        Ok(Self { cause, message: exit.message, log_tail: exit.log_tail })
    }
}

impl From<AttemptId> for wire::Attempt {
    fn from(AttemptId { task, number }: AttemptId) -> Self {
        Self { kind: wire::TaskKind::from(task.kind).into(), task: task.index, number }
    }
}

impl From<wire::Attempt> for AttemptId {
    fn from(attempt: wire::Attempt) -> Self {
        TaskId { kind: attempt.kind().into(), index: attempt.task }.attempt(attempt.number)
    }
}

pub fn encode_counters(counters: &Counters) -> Vec<wire::Counter> {
    let encode = |((group, name), value): ((&str, &str), i64)| wire::Counter {
        group: group.into(),
        name: name.into(),
        value,
    };
    counters.iter().map(encode).collect()
}

pub fn decode_counters(list: &[wire::Counter]) -> Counters {
    let mut counters = Counters::default();
    list.iter().for_each(|counter| counters.add((&counter.group, &counter.name), counter.value));
    counters
}

pub fn encode_path(path: &Path) -> Vec<u8> {
    path.as_os_str().as_bytes().into()
}

pub fn decode_path(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}

pub fn decode_location(bytes: &[u8]) -> Result<Location> {
    Location::parse(OsStr::from_bytes(bytes))
}

impl From<&JobSpec> for wire::JobSpec {
    fn from(spec: &JobSpec) -> Self {
        let program = match spec.program.clone() {
            Program::Native { name, args } => WireProgram::Native(wire::NativeProgram { name, args }),
            Program::Streaming(Commands { mappers, combiner, reducer, after_reduce }) => {
                WireProgram::Streaming(wire::Commands { mappers, combiner, reducer, after_reduce })
            }
            Program::Worker(Worker { command, readings }) => {
                let readings = readings.into_iter().map(|properties| wire::Reading { properties }).collect();
                WireProgram::Worker(wire::Worker { command, readings })
            }
            Program::Java(Java { map_command, reduce_command, has_committer, joins_output, store }) => {
                let store = store.as_ref().map(Location::to_bytes);
                WireProgram::Java(wire::Java {
                    map_command,
                    reduce_command,
                    has_committer,
                    joins_output,
                    store,
                })
            }
        };
        Self {
            program: Some(program),
            inputs: spec.inputs.iter().map(Location::to_bytes).collect(),
            output: spec.output.as_ref().map(Location::to_bytes),
            env: spec.env.iter().cloned().map(|(name, value)| wire::Variable { name, value }).collect(),
            properties: spec.properties.iter().map(|(key, value)| (key.into(), value.into())).collect(),
            client: Some((&spec.client).into()),
        }
    }
}

impl From<&ClientView> for wire::ClientView {
    fn from(ClientView { inputs, copied_from, fetch, shared }: &ClientView) -> Self {
        let folder = |folder: &Option<Location>| folder.as_ref().map(Location::to_bytes).unwrap_or_default();
        let share = |folder: &SharedFolder| wire::SharedFolder {
            path: encode_path(&folder.path),
            inode: folder.inode,
        };
        Self {
            inputs: inputs.iter().map(Location::to_bytes).collect(),
            copied_from: copied_from.iter().map(folder).collect(),
            fetch: fetch.as_ref().map(Into::into),
            shared: shared.iter().map(share).collect(),
        }
    }
}

impl TryFrom<wire::ClientView> for ClientView {
    type Error = Error;

    fn try_from(wire::ClientView { inputs, copied_from, fetch, shared }: wire::ClientView) -> Result<Self> {
        let folder = |bytes: &Vec<u8>| (!bytes.is_empty()).then(|| decode_location(bytes)).transpose();
        let share =
            |wire::SharedFolder { path, inode }| SharedFolder { path: decode_path(&path).into(), inode };
        Ok(Self {
            inputs: inputs.iter().map(|input| decode_location(input)).collect::<Result<_>>()?,
            copied_from: copied_from.iter().map(folder).collect::<Result<_>>()?,
            fetch: fetch.as_ref().map(TryInto::try_into).transpose()?,
            shared: shared.into_iter().map(share).collect(),
        })
    }
}

impl From<&Fetch> for wire::OutputFetch {
    fn from(Fetch { from, to }: &Fetch) -> Self {
        Self { from: encode_path(from), to: to.to_bytes() }
    }
}

impl TryFrom<&wire::OutputFetch> for Fetch {
    type Error = Error;

    fn try_from(wire::OutputFetch { from, to }: &wire::OutputFetch) -> Result<Self> {
        Ok(Self { from: decode_path(from).into(), to: decode_location(to)? })
    }
}

impl TryFrom<wire::JobSpec> for JobSpec {
    type Error = Error;

    fn try_from(spec: wire::JobSpec) -> Result<Self> {
        let program = match spec.program.context("the job has no program")? {
            WireProgram::Native(wire::NativeProgram { name, args }) => Program::Native { name, args },
            WireProgram::Streaming(wire::Commands { mappers, combiner, reducer, after_reduce }) => {
                Program::Streaming(Commands { mappers, combiner, reducer, after_reduce })
            }
            WireProgram::Worker(wire::Worker { command, readings }) => Program::Worker(Worker {
                command,
                readings: readings.into_iter().map(|one| one.properties).collect(),
            }),
            WireProgram::Java(wire::Java {
                map_command,
                reduce_command,
                has_committer,
                joins_output,
                store,
            }) => {
                let store = store.as_deref().map(decode_location).transpose()?;
                Program::Java(Java { map_command, reduce_command, has_committer, joins_output, store })
            }
        };
        Ok(Self {
            program,
            inputs: spec.inputs.iter().map(|input| decode_location(input)).collect::<Result<_>>()?,
            output: spec.output.as_deref().map(decode_location).transpose()?,
            env: spec.env.into_iter().map(|variable| (variable.name, variable.value)).collect(),
            properties: Properties::new(spec.properties)?,
            client: spec.client.unwrap_or_default().try_into()?,
        })
    }
}

impl From<&InputFile> for wire::InputFile {
    fn from(file: &InputFile) -> Self {
        let InputFile { location, len, version, input, cr_ends_line, is_parquet, is_bzip2 } = file.clone();
        Self { location: location.to_bytes(), len, version, input, cr_ends_line, is_parquet, is_bzip2 }
    }
}

impl TryFrom<wire::InputFile> for InputFile {
    type Error = Error;

    fn try_from(file: wire::InputFile) -> Result<Self> {
        let wire::InputFile { location, len, version, input, cr_ends_line, is_parquet, is_bzip2 } = file;
        Ok(Self {
            location: decode_location(&location)?,
            len,
            version,
            input,
            cr_ends_line,
            is_parquet,
            is_bzip2,
        })
    }
}

impl From<&Split> for wire::Split {
    fn from(
        &Split { order, ref file, start, len, ref more, ref line, ref unit, ref opaque }: &Split,
    ) -> Self {
        let piece = |piece: &Piece| wire::Piece {
            file: Some((&piece.file).into()),
            start: piece.start,
            len: piece.len,
        };
        Self {
            order,
            file: file.as_ref().map(Into::into),
            start,
            len,
            more: more.iter().map(piece).collect(),
            line: line.as_ref().map(|line| wire::Line { number: line.number, text: line.text.clone() }),
            unit: unit.as_deref().cloned().map(Into::into),
            opaque: opaque.as_deref().cloned().map(|Opaque { offset, hosts }| wire::Opaque { offset, hosts }),
        }
    }
}

impl TryFrom<wire::Split> for Split {
    type Error = Error;

    fn try_from(
        wire::Split { order, file, start, len, more, line, unit, opaque }: wire::Split,
    ) -> Result<Self> {
        let piece = |wire::Piece { file, start, len }| {
            Ok(Piece { file: file.unwrap_or_default().try_into()?, start, len })
        };
        let more = more.into_iter().map(piece).collect::<Result<_>>()?;
        let line = line.map(|wire::Line { number, text }| Line { number, text }.into());
        let unit = unit.map(|unit| Unit::from(unit).into());
        let opaque = opaque.map(|wire::Opaque { offset, hosts }| Opaque { offset, hosts }.into());
        Ok(Self {
            order,
            file: file.map(TryInto::try_into).transpose()?,
            start,
            len,
            more,
            line,
            unit,
            opaque,
        })
    }
}

impl From<Unit> for wire::Unit {
    fn from(Unit { name, input, identity, kept }: Unit) -> Self {
        let kept = kept.map(|Kept { files, copies, copier, bytes, schema, counters }| wire::Kept {
            files,
            copies,
            copier,
            bytes,
            schema,
            counters: encode_counters(&counters),
        });
        Self { name, input, identity, kept }
    }
}

impl From<wire::Unit> for Unit {
    fn from(wire::Unit { name, input, identity, kept }: wire::Unit) -> Self {
        let kept = kept.map(|wire::Kept { files, copies, copier, bytes, schema, counters }| Kept {
            files,
            copies,
            copier,
            bytes,
            schema,
            counters: decode_counters(&counters),
        });
        Self { name, input, identity, kept }
    }
}

impl From<Resumption> for wire::Resumption {
    fn from(Resumption { note, inputs, has_output, is_up_to_date, counters }: Resumption) -> Self {
        Self { note, inputs, has_output, is_up_to_date, counters: encode_counters(&counters) }
    }
}

impl From<wire::Resumption> for Resumption {
    fn from(
        wire::Resumption { note, inputs, has_output, is_up_to_date, counters }: wire::Resumption,
    ) -> Self {
        Self { note, inputs, has_output, is_up_to_date, counters: decode_counters(&counters) }
    }
}

impl From<Load> for wire::Load {
    fn from(Load { records, bytes, reduces, keys }: Load) -> Self {
        let keys = keys.into_iter().map(|((reduce, text), records)| wire::HeavyKey { reduce, text, records });
        Self { records, bytes, reduces, keys: keys.collect() }
    }
}

impl From<wire::Load> for Load {
    fn from(wire::Load { records, bytes, reduces, keys }: wire::Load) -> Self {
        let keys = keys.into_iter().map(|key| ((key.reduce, key.text), key.records));
        Self { records, bytes, reduces, keys: keys.collect() }
    }
}

impl From<TaskOutput> for wire::TaskOutput {
    fn from(TaskOutput { counters, files, digest, warnings, load, columns }: TaskOutput) -> Self {
        let (order, schema) = columns.map_or((0, None), |columns| (columns.order, Some(columns.schema)));
        Self {
            counters: encode_counters(&counters),
            files,
            digest,
            warnings,
            load: Some(load.into()),
            schema,
            order,
        }
    }
}

impl From<wire::TaskOutput> for TaskOutput {
    fn from(
        wire::TaskOutput { counters, files, digest, warnings, load, schema, order }: wire::TaskOutput,
    ) -> Self {
        Self {
            counters: decode_counters(&counters),
            files,
            digest,
            warnings,
            load: load.unwrap_or_default().into(),
            columns: schema.map(|schema| PartColumns { order, schema }),
        }
    }
}

impl From<TaskResult> for wire::task_end::Result {
    fn from(result: TaskResult) -> Self {
        result.map_or_else(|error| Self::Error(error.into()), |output| Self::Output(output.into()))
    }
}

impl TryFrom<wire::task_end::Result> for TaskResult {
    type Error = Error;

    fn try_from(result: wire::task_end::Result) -> Result<Self> {
        Ok(match result {
            wire::task_end::Result::Output(output) => Ok(output.into()),
            wire::task_end::Result::Error(error) => Err(error.try_into()?),
        })
    }
}

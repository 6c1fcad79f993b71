//! Between the scheduler's messages and those of the wire. The RM and the simulator both pass through here.

use anyhow::{Context, Error, Result, bail};
use mr_core::ids::{ContainerId, NodeId};
use mr_proto::{
    self as wire, Empty, JobState, Mode, master_command, master_message, node_command, node_message,
};

use crate::messages::*;

impl From<wire::Finish> for Outcome {
    fn from(finish: wire::Finish) -> Self {
        let state = match finish.state() {
            JobState::Succeeded => FinalState::Succeeded,
            JobState::Killed => FinalState::Killed,
            JobState::Failed | JobState::Waiting | JobState::Running => FinalState::Failed,
        };
        Self::new(state, finish.diagnostics)
    }
}

impl From<Outcome> for wire::Finish {
    fn from(Outcome { state, diagnostics }: Outcome) -> Self {
        let state = match state {
            FinalState::Succeeded => JobState::Succeeded,
            FinalState::Failed => JobState::Failed,
            FinalState::Killed => JobState::Killed,
        };
        Self::new(state, diagnostics)
    }
}

/// The node of an attempt that has succeeded or failed, and which of the two.
fn ending(entry: &wire::Entry) -> Option<(NodeId, bool)> {
    let Some(wire::entry::Entry::Event(event)) = &entry.entry else { return None };
    let Some(wire::event::Subject::Milestone(reached)) = &event.subject else { return None };
    match reached.milestone() {
        wire::Milestone::Succeeded => Some((NodeId::new(&event.node), true)),
        wire::Milestone::Failed => Some((NodeId::new(&event.node), false)),
        _ => None,
    }
}

/// Progress is for the job's record. To the scheduler it only shows that the AM lives.
impl From<&master_message::Message> for MasterMessage {
    fn from(message: &master_message::Message) -> Self {
        use master_message::Message;
        match message {
            Message::Attach(wire::Attachment { address, open, .. }) => {
                let read = |open: &wire::OpenContainer| OpenContainer {
                    request: open.request.clone().unwrap_or_default().into(),
                    node: (!open.node.is_empty()).then(|| NodeId::new(&open.node)),
                };
                Self::Attach { address: address.clone(), open: open.iter().map(read).collect() }
            }
            Message::Allocate(wire::Allocation { requests, releases }) => Self::Allocate {
                requests: requests.iter().cloned().map(Into::into).collect(),
                releases: releases.clone(),
            },
            Message::Listening(address) => Self::Listening(address.clone()),
            Message::Avoid(avoid) => Self::Avoid(avoid.nodes.iter().map(|node| NodeId::new(node)).collect()),
            Message::Progress(progress) if progress.mode() == Mode::Uber => Self::RunsAlone,
            Message::Entries(batch) => Self::AttemptsEnded(batch.entries.iter().filter_map(ending).collect()),
            Message::Progress(_) | Message::Heartbeat(_) => Self::Heartbeat,
            Message::Propose(proposal) => Self::Propose(proposal.clone().into()),
            Message::Finish(finish) => Self::Finish(finish.clone().into()),
        }
    }
}

impl MasterCommand {
    /// None closes the stream.
    pub fn encode(self, spec: impl FnOnce() -> Option<wire::JobSpec>) -> Option<master_command::Command> {
        use master_command::Command;
        Some(match self {
            Self::Attached(verdict) => {
                Command::Attached(wire::Attached { spec: Some(spec()?), verdict: verdict.map(Into::into) })
            }
            Self::Granted(number, node, rack) => {
                Command::Granted(wire::Granted { number, node: node.to_string(), rack })
            }
            Self::Ended(number, exit) => Command::Ended(wire::Ended { number, exit: Some(exit.into()) }),
            Self::Headroom(headroom) => Command::Headroom(headroom.into()),
            Self::Kill(reason) => Command::Kill(reason),
            Self::Verdict(outcome) => Command::Verdict(outcome.into()),
            Self::FinishStored => Command::FinishStored(Empty {}),
            Self::NodeLost(node) => Command::NodeLost(node.to_string()),
            Self::Dismiss => return None,
        })
    }
}

impl TryFrom<wire::NodeMessage> for NodeMessage {
    type Error = Error;

    fn try_from(message: wire::NodeMessage) -> Result<Self> {
        use node_message::Message;
        let problem = |text: String| Some(text).filter(|text| !text.is_empty());
        let container =
            |it: &wire::Container| Ok((it.id.parse::<ContainerId>()?, it.size.unwrap_or_default().into()));
        Ok(match message.message {
            Some(Message::Register(registration)) => Self::Register(Registration {
                incarnation: registration.incarnation,
                rack: registration.rack,
                user_ids: registration.user_ids.map(Into::into),
                capacity: registration.capacity.unwrap_or_default().into(),
                containers: registration.containers.iter().map(container).collect::<Result<_>>()?,
                jobs: registration.jobs.iter().map(|job| job.parse()).collect::<Result<_, _>>()?,
                problem: problem(registration.problem),
            }),
            Some(Message::Exited(exited)) => Self::Exited(
                exited.container.parse()?,
                exited.exit.context("an exit has no cause")?.try_into()?,
            ),
            Some(Message::Heartbeat(_)) => Self::Heartbeat,
            Some(Message::Problem(text)) => Self::Problem(problem(text)),
            Some(Message::Leaving(_)) => Self::Leaving,
            None => bail!("a node's message is of no known kind"),
        })
    }
}

impl NodeCommand {
    /// None closes the stream. `of_job` gives those fields of a launch that only the job's record has.
    pub fn encode(self, of_job: impl FnOnce(&Launch) -> wire::Launch) -> Option<node_command::Command> {
        use node_command::Command;
        Some(match self {
            Self::Registered => Command::Registered(Empty {}),
            Self::Launch(launch) => Command::Launch(wire::Launch {
                container: Some(wire::Container {
                    id: launch.container.to_string(),
                    size: Some(launch.size.into()),
                }),
                master_address: launch.master_address.clone(),
                ..of_job(&launch)
            }),
            Self::Failures(job, attempts) => {
                Command::Failures(wire::Failures { job: job.to_string(), attempts })
            }
            Self::Rest(reason) => Command::Rest(reason.unwrap_or_default()),
            Self::Stop(container) => Command::Stop(container.to_string()),
            Self::Forget(container) => Command::Forget(container.to_string()),
            Self::RemoveJob(job) => Command::RemoveJob(job.to_string()),
            Self::Disconnect => return None,
        })
    }
}

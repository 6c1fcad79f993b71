//! All that can happen in a run.

use std::fmt::{self, Display, Formatter};
use std::rc::Rc;

use mr_core::Millis;
use mr_core::allocation::Exit;
use mr_core::ids::{ContainerId, NodeId};
use mr_job::Input;
use mr_proto::master_command::Command as MasterCommand;
use mr_proto::master_message::Message as MasterMessage;
use mr_proto::node_command::Command as NodeCommand;
use mr_proto::node_message::Message as NodeMessage;
use mr_scheduler::lease::Holder;

use crate::scenario::JobPlan;

pub enum Event {
    Submit(Rc<JobPlan>),
    Fault(Fault, Option<ContainerId>),
    Wake(Process),
    Cure(NodeId),
    Undrain(NodeId),
    StartRm,
    /// From one of two RMs to their database and back, each with the RM's number and that of its connection.
    Call(usize, u32, Call, Millis),
    Reply(usize, u32, Reply),
    /// The RM makes its entries durable, and tells this AM so.
    Sync(ContainerId),
    Heal,
    StartNode(NodeId),
    Connect(Peer),
    /// These three name the connection that they belong to.
    Heartbeat(Peer, u32),
    /// The peer sees that the RM has died.
    Reset(Peer, u32),
    Deliver(Peer, u32, Box<Packet>),
    Exit(NodeId, ContainerId, Exit),
    Work(ContainerId, NodeId),
    /// From a task to its AM, or from an uber AM to itself.
    Tell(ContainerId, Input),
    Tick(ContainerId),
    Step(ContainerId, u32),
}

#[derive(Clone, Copy)]
pub enum Call {
    Look,
    /// If the beat is still this.
    TakeOver(u64),
    /// With the leader's epoch.
    Beat(u64),
}

#[derive(Clone, Copy)]
pub enum Reply {
    Saw(u64, Holder),
    /// With the epoch, and when the call was sent.
    Leads(u64, Millis),
    Refused,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    BreakNodeLink,
    BreakMasterLink,
    /// The node and its tasks live on out of reach, perhaps for long enough to be given up.
    CutOffNode,
    /// So do its AMs, which still reach the output.
    PartitionNode,
    PartitionMaster,
    PartitionRm,
    CrashNode,
    CrashMaster,
    /// It dies a few actions from now.
    CrashRm,
    CrashAll,
    FreezeNode,
    FreezeMaster,
    FreezeRm,
    CutRmFromDatabase,
    RestartDatabase,
    StopNode,
    SickenNode,
    DrainNode,
    /// The node's map output goes missing, perhaps after some reduces have read it.
    WipeNode,
    LoseStagedFile,
    TakeOutputName,
    KillJob,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Process {
    Rm,
    /// The whole machine, with its containers.
    Node(NodeId),
    Master(ContainerId),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Peer {
    Node(NodeId),
    Master(ContainerId),
}

impl Display for Peer {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(id) => id.fmt(f),
            Self::Master(id) => write!(f, "AM {}.{}", id.job.number, id.master_attempt),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Packet {
    FromNode(NodeMessage),
    FromMaster(MasterMessage),
    /// In these two, None closes the stream.
    ToNode(Option<NodeCommand>),
    ToMaster(Option<MasterCommand>),
    /// The RM sees that the stream has ended.
    Hangup,
}

impl Packet {
    pub fn is_for_rm(&self) -> bool {
        !matches!(self, Self::ToNode(_) | Self::ToMaster(_))
    }

    pub fn opens(&self) -> bool {
        matches!(self, Self::FromNode(NodeMessage::Register(_)) | Self::FromMaster(MasterMessage::Attach(_)))
    }

    pub fn is_heartbeat(&self) -> bool {
        matches!(
            self,
            Self::FromNode(NodeMessage::Heartbeat(_)) | Self::FromMaster(MasterMessage::Heartbeat(_))
        )
    }
}

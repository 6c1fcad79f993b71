//! Who may make which call. A call that is not in `CALLS` is refused.

use std::fmt;

use mr_core::ids::JobId;
use mr_proto::{Account, Role};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    /// It needs no token.
    Open,
    /// To look at the cluster, and at the list of its jobs.
    Look,
    /// To see how far one job is.
    SeeJob,
    /// To kill a job, and to read its logs, events, commands and diagnostics.
    OwnJob,
    Replay,
    Submit,
    Store,
    Administer,
    /// What only an NM does.
    Node,
    /// What only an AM does.
    Master,
}

use Right::*;

/// A gRPC call by its path, and a request of HTTP by its method and route.
const CALLS: &[(&str, Right)] = &[
    ("/grpc.health.v1.Health/Check", Open),
    ("/grpc.health.v1.Health/Watch", Open),
    ("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", Look),
    ("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", Look),
    ("/mr.v1.Jobs/PutFile", Submit),
    ("/mr.v1.Jobs/HoldFile", Submit),
    ("/mr.v1.Jobs/Reserve", Submit),
    ("/mr.v1.Jobs/Submit", Submit),
    ("/mr.v1.Jobs/Status", SeeJob),
    ("/mr.v1.Jobs/Watch", SeeJob),
    ("/mr.v1.Jobs/Kill", OwnJob),
    ("/mr.v1.Jobs/Events", OwnJob),
    ("/mr.v1.Jobs/Logs", OwnJob),
    ("/mr.v1.Jobs/Describe", OwnJob),
    ("/mr.v1.Jobs/GetRecipe", Replay),
    ("/mr.v1.Jobs/List", Look),
    ("/mr.v1.Jobs/Nodes", Look),
    ("/mr.v1.Jobs/Queues", Look),
    ("/mr.v1.Jobs/SignIn", Look),
    ("/mr.v1.Jobs/Tunnel", Look),
    ("/mr.v1.Jobs/Drain", Administer),
    ("/mr.v1.Jobs/ReloadQueues", Administer),
    ("/mr.v1.Tokens/Create", Administer),
    ("/mr.v1.Tokens/List", Administer),
    ("/mr.v1.Tokens/Revoke", Administer),
    ("/mr.v1.Sharing/Probe", Submit),
    ("/mr.v1.Store/Stat", Store),
    ("/mr.v1.Store/List", Store),
    ("/mr.v1.Store/Read", Store),
    ("/mr.v1.Store/Put", Store),
    ("/mr.v1.Store/Remove", Store),
    ("/mr.v1.Store/RemoveEmpty", Store),
    ("/mr.v1.Store/Rename", Store),
    ("/mr.v1.Store/SetMode", Store),
    ("/mr.v1.Store/SetModified", Store),
    ("/mr.v1.Store/Space", Store),
    ("/mr.v1.Nodes/Join", Node),
    ("/mr.v1.Nodes/GetFile", Node),
    ("/mr.v1.Nodes/CheckToken", Node),
    ("/mr.v1.Masters/Attach", Master),
    ("/mr.v1.Masters/ReadJournal", Master),
    ("GET /", Open),
    ("GET /cluster", Open),
    ("GET /cluster/app/{job}", Open),
    ("GET /cluster/app/{job}/logs/{name}", Open),
    ("GET /cluster/ui/{name}", Open),
    ("GET /cluster/sign-in", Open),
    ("POST /api/session", Open),
    ("DELETE /api/session", Open),
    ("GET /api/cluster", Look),
    ("GET /api/jobs", Look),
    ("GET /api/jobs/{job}", SeeJob),
    ("GET /api/jobs/{job}/settings", OwnJob),
    ("GET /api/jobs/{job}/details", OwnJob),
    ("GET /api/jobs/{job}/events", OwnJob),
    ("GET /api/jobs/{job}/logs/{name}", OwnJob),
    ("GET /metrics", Look),
    ("GET /ws/v1/cluster", Look),
    ("GET /ws/v1/cluster/info", Look),
    ("GET /ws/v1/cluster/metrics", Look),
    ("GET /ws/v1/cluster/scheduler", Look),
    ("GET /ws/v1/cluster/apps", Look),
    ("GET /ws/v1/cluster/appstatistics", Look),
    ("GET /ws/v1/cluster/nodes", Look),
    ("GET /ws/v1/cluster/nodes/{node}", Look),
    ("GET /ws/v1/cluster/apps/{job}", SeeJob),
    ("GET /ws/v1/cluster/apps/{job}/state", SeeJob),
    ("GET /ws/v1/cluster/apps/{job}/queue", SeeJob),
    ("GET /ws/v1/cluster/apps/{job}/appattempts", SeeJob),
    ("PUT /ws/v1/cluster/apps/{job}/state", OwnJob),
];

pub fn right_for(call: &str) -> Option<Right> {
    CALLS.iter().find(|(known, _)| *known == call).map(|(_, right)| *right)
}

#[derive(Clone, Debug, PartialEq)]
pub enum Caller {
    /// Holds the cluster's token.
    Cluster,
    User(Account),
    /// A container of a live job, and the named user who submitted that.
    Job(JobId, Option<String>),
}

impl Caller {
    /// The named user who calls, or for whom a job does.
    pub fn user(&self) -> Option<&str> {
        match self {
            Self::Cluster => None,
            Self::User(account) => Some(&account.name),
            Self::Job(_, user) => user.as_deref(),
        }
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => f.write_str("the cluster token"),
            Self::User(account) => f.write_str(&account.name),
            Self::Job(job, _) => job.fmt(f),
        }
    }
}

/// What a call is about.
#[derive(Clone, Copy, Debug)]
pub enum Subject<'a> {
    /// Nothing that has an owner, or what only the call's body will tell.
    Any,
    /// With its user's name.
    Job(JobId, &'a str),
    /// With the named user whose it is.
    Upload(Option<&'a str>),
    /// The folder that holds all uploads.
    Uploads,
}

/// The one decision for gRPC, REST and the web UI. A refusal says who may.
pub fn decide(caller: &Caller, right: Right, subject: Subject) -> Result<(), String> {
    let account = match (caller, right, subject) {
        (Caller::Cluster, ..) | (_, Open, _) => return Ok(()),
        (Caller::User(account), ..) => account,
        (Caller::Job(..), SeeJob | OwnJob | Master | Store, Subject::Any) => return Ok(()),
        (Caller::Job(own, _), SeeJob | OwnJob | Master, Subject::Job(job, _)) if job == *own => return Ok(()),
        (Caller::Job(_, user), Store, Subject::Upload(owner)) if owner == user.as_deref() => return Ok(()),
        (Caller::Job(job, _), ..) => {
            return Err(format!(
                "the token of {job} opens only that job, and the store without other users' uploads"
            ));
        }
    };
    let name = &account.name;
    match (account.role(), right, subject) {
        (_, Node | Master, _) => Err(format!(
            "this is the token of {name}, and a daemon needs the cluster's\nhint: pass that with --token-file"
        )),
        (Role::Admin, ..) | (_, Open | Look | SeeJob, _) => Ok(()),
        (_, Administer, _) => {
            Err(format!("{name} is no admin\nhint: ask an admin, or use the cluster's token"))
        }
        (Role::Viewer, ..) => Err(format!(
            "{name} is a viewer, who sees the cluster but submits nothing and reads no data\nhint: ask an admin for a token with --role user"
        )),
        (Role::User, _, Subject::Job(job, owner)) if owner != name => Err(format!(
            "{job} belongs to {}, and only its owner and admins may do that\nhint: you act as {name}",
            mr_core::text::one_line(owner)
        )),
        (Role::User, _, Subject::Upload(owner)) if owner != Some(name) => {
            Err(format!("that upload is not {name}'s, and is closed to other users"))
        }
        (Role::User, _, Subject::Uploads) => {
            Err("only an admin changes the folder that holds all uploads".into())
        }
        (Role::User, OwnJob | Replay | Submit | Store, _) => Ok(()),
    }
}

//! The gRPC protocol between the processes of `mr`. Internal: only `mr-sdk` is a public API.

mod convert;
mod diagnostic;
pub mod json;
pub mod yarn;

pub use convert::{decode_counters, decode_location, decode_path, encode_counters, encode_path};
pub use diagnostic::{refusal, refused_for};
pub use generated::*;
use mr_core::properties::{Properties, is_secret, looks_secret};

#[allow(clippy::large_enum_variant)]
mod generated {
    tonic::include_proto!("mr.v1");
}

/// The encoded `FileDescriptorSet`, for reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// Raised when the protocol changes, and the package's version with it.
pub const PROTOCOL_VERSION: u32 = 4;

impl JobState {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Killed)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Killed => "killed",
        }
    }
}

impl JobReport {
    /// Whether it has succeeded, or else has published the work that it finished.
    pub fn has_output(&self) -> bool {
        self.state() == JobState::Succeeded || self.is_partial()
    }

    pub fn is_partial(&self) -> bool {
        self.progress.as_ref().is_some_and(|progress| progress.is_partial)
    }

    /// Gives a `Progress` that has nothing else.
    pub fn take_counters(&mut self) -> Progress {
        let counters = self.progress.as_mut().map(|progress| std::mem::take(&mut progress.counters));
        Progress { counters: counters.unwrap_or_default(), ..Default::default() }
    }
}

impl Mode {
    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::Undecided => None,
            Self::Local => Some("local"),
            Self::Uber => Some("uber"),
            Self::Containers => Some("containers"),
        }
    }
}

impl NodeState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Unspecified => "unknown",
            Self::Running => "running",
            Self::Lost => "lost",
            Self::Draining => "draining",
            Self::Unhealthy => "unhealthy",
            Self::Resting => "resting",
        }
    }
}

impl Role {
    pub const ALL: [Self; 3] = [Self::User, Self::Viewer, Self::Admin];

    pub fn name(self) -> &'static str {
        match self {
            Self::Viewer => "viewer",
            Self::User => "user",
            Self::Admin => "admin",
        }
    }
}

impl TaskCounts {
    pub fn percent(&self) -> u32 {
        (self.progress * 100.0) as u32
    }
}

impl Milestone {
    pub fn name(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Killed => "killed",
            Self::Preempted => "preempted",
            Self::Shuffled => "shuffled",
        }
    }
}

impl Event {
    /// An event of the job as a whole.
    pub fn of_job(time_ms: u64, what: &str, reason: impl Into<String>) -> Self {
        Self {
            time_ms,
            subject: Some(event::Subject::Job(what.into())),
            reason: reason.into(),
            ..Self::default()
        }
    }
}

impl JobSpec {
    /// For a job that format 1 stored. Properties that meant nothing then may hold what is refused now.
    pub fn drop_invalid_properties(&mut self) {
        self.properties.retain(|key, value| Properties::default().set(key, value.as_str()).is_ok());
    }
}

impl Recipe {
    /// Leaves only the names of secret properties and variables.
    pub fn withhold_secrets(&mut self) {
        let Some(spec) = &mut self.spec else { return };
        let all = spec.properties.clone();
        let properties =
            spec.properties.extract_if(.., |key, _| is_secret(key, |key| all.get(key).map(String::as_str)));
        self.withheld.extend(properties.map(|(key, _)| key));
        let variables = spec.env.extract_if(.., |variable| looks_secret(&variable.name, &variable.value));
        self.withheld_variables.extend(variables.map(|variable| variable.name));
    }
}

impl Finish {
    pub fn is_success(&self) -> bool {
        self.state() == JobState::Succeeded
    }

    pub fn new(state: JobState, diagnostics: impl Into<String>) -> Self {
        Self { state: state.into(), diagnostics: diagnostics.into() }
    }
}

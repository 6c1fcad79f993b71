//! How a command ends badly.

use std::process::ExitCode;

use anyhow::Error;

/// Why a command ends with a status other than 0.
#[derive(Debug)]
pub enum Failure {
    /// The job or the request failed.
    Failed(Error),
    Usage(Error),
}

/// The job has not succeeded, but has published the work that it finished.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Partial(pub String);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        if error.is::<mr_submit::files::BadArchive>() { Self::Usage(error) } else { Self::Failed(error) }
    }
}

impl Failure {
    /// For a caller that has exit statuses of its own, or none.
    pub fn into_error(self) -> Error {
        let (Self::Failed(error) | Self::Usage(error)) = self;
        error
    }

    /// Prints the error.
    pub fn exit(self) -> ExitCode {
        match self {
            Self::Failed(error) if error.is::<Partial>() => mr_os::process::fail(&error, 3),
            Self::Failed(error) => mr_os::process::fail(&error, 1),
            Self::Usage(error) => mr_os::process::fail(&error, 2),
        }
    }
}

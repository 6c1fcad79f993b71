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

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        if error.is::<mr_submit::files::BadArchive>() { Self::Usage(error) } else { Self::Failed(error) }
    }
}

impl Failure {
    /// Prints the error.
    pub fn exit(self) -> ExitCode {
        match self {
            Self::Failed(error) => mr_os::process::fail(&error, 1),
            Self::Usage(error) => mr_os::process::fail(&error, 2),
        }
    }
}

//! What a NameNode's refusal means: whether to wait, and what to tell the user.

use anyhow::{Error, anyhow};
use hdfs_native::HdfsError;
use mr_core::diagnostic::DiagnosticKind::{AlreadyExists, NotFound, Permanent};
use mr_core::text::{abridged, one_line};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Trouble {
    /// Nothing was sent.
    Unreachable,
    /// The request may have been carried out.
    NoAnswer,
    /// It is starting, or is a standby.
    NotReady,
    /// Its operator, or a full disk, has made it read-only.
    SafeMode,
    Quota,
    Permission,
    Credentials,
    NoDataNode,
    Missing,
    Exists,
    BadName,
    Other,
}

impl Trouble {
    pub fn of(error: &HdfsError) -> Self {
        use std::io::ErrorKind::*;
        let (class, text) = match error {
            HdfsError::IOError(error) => {
                let is_unsent =
                    matches!(error.kind(), ConnectionRefused | HostUnreachable | NetworkUnreachable);
                return if is_unsent { Self::Unreachable } else { Self::NoAnswer };
            }
            HdfsError::FileNotFound(_) => return Self::Missing,
            HdfsError::AlreadyExists(_) => return Self::Exists,
            // NameNodes say so of a path that leads through a file.
            HdfsError::PermissionDenied(text) if text.contains("is not a directory") => return Self::Missing,
            HdfsError::PermissionDenied(_) => return Self::Permission,
            HdfsError::SASLError(_) | HdfsError::GSSAPIError(..) | HdfsError::NoSASLMechanism => {
                return Self::Credentials;
            }
            HdfsError::RPCError(class, text) | HdfsError::FatalRPCError(class, text) => (class, text),
            _ => return Self::Other,
        };
        match class.rsplit('.').next().unwrap_or_default() {
            "SafeModeException" | "RetriableException" if text.contains("-safemode leave") => Self::SafeMode,
            "SafeModeException" | "RetriableException" | "StandbyException" => Self::NotReady,
            "DSQuotaExceededException"
            | "NSQuotaExceededException"
            | "QuotaByStorageTypeExceededException" => Self::Quota,
            "AccessControlException" | "AuthorizationException" | "SecretManager$InvalidToken" => {
                Self::Credentials
            }
            "ParentNotDirectoryException" => Self::Missing,
            "InvalidPathException" => Self::BadName,
            _ if text.contains("could only be") => Self::NoDataNode,
            _ => Self::Other,
        }
    }

    pub fn may_pass(self) -> bool {
        matches!(self, Self::Unreachable | Self::NoAnswer | Self::NotReady)
    }
}

/// Without the server's stack trace.
pub(super) fn words_of(error: &HdfsError) -> String {
    let text = match error {
        HdfsError::RPCError(_, text)
        | HdfsError::FatalRPCError(_, text)
        | HdfsError::PermissionDenied(text)
        | HdfsError::DataTransferError(text) => text.clone(),
        HdfsError::IOError(error) => error.to_string(),
        other => other.to_string(),
    };
    let said: Vec<_> = text.lines().take_while(|line| !line.starts_with("\tat ")).collect();
    one_line(&abridged(&said.join(" "), 500))
}

pub(super) fn explain(error: &HdfsError, service: &str, user: &str) -> Error {
    let said = words_of(error);
    match Trouble::of(error) {
        Trouble::Unreachable | Trouble::NoAnswer => anyhow!(
            "the NameNode of hdfs://{service} does not answer: {said}\n\
             hint: check its address and its RPC port; if the cluster's store is meant, set fs.defaultFS to hdfs:///"
        ),
        Trouble::NotReady => anyhow!("the NameNode of hdfs://{service} is not ready: {said}"),
        Trouble::SafeMode => Permanent.error(format!(
            "hdfs://{service} is in safe mode, and takes no change: {said}\nhint: run the job again once its operator has ended that"
        )),
        Trouble::Quota => Permanent.error(format!(
            "a quota of hdfs://{service} is used up: {said}\n\
             hint: remove files, or ask for a larger quota; a file that is being written counts as a whole block for each replica"
        )),
        Trouble::Permission => Permanent.error(format!(
            "hdfs://{service} refuses the user {user}: {said}\nhint: choose another path, or set HADOOP_USER_NAME"
        )),
        Trouble::Credentials => Permanent.error(format!(
            "cannot sign in to hdfs://{service}: {said}\nhint: set HADOOP_CONF_DIR to the folder of its site files, and run kinit"
        )),
        Trouble::NoDataNode => anyhow!("no DataNode of hdfs://{service} can take a block: {said}\nhint: are they down, or full?"),
        Trouble::Missing => NotFound.error("No such file or directory"),
        Trouble::Exists => AlreadyExists.error("File exists"),
        Trouble::BadName => Permanent.error(format!("{said}\nhint: a name on HDFS cannot hold a colon")),
        Trouble::Other => anyhow!("hdfs://{service}: {said}"),
    }
}

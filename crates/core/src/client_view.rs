//! What a job's paths are on the machine that submitted it to a cluster.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::location::Location;

/// Empty for a local job.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClientView {
    /// The inputs as the user named them. Empty if none was uploaded.
    pub inputs: Vec<Location>,
    /// Then, for each of the job's own inputs, the folder that its files are copies from.
    pub copied_from: Vec<Option<Location>>,
    pub fetch: Option<Fetch>,
    /// Folders that the job takes to be the same ones on the nodes.
    pub shared: Vec<SharedFolder>,
}

/// An output that the job writes in the store, for the client to bring home.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fetch {
    pub from: PathBuf,
    pub to: Location,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SharedFolder {
    pub path: PathBuf,
    pub inode: u64,
}

impl SharedFolder {
    /// The client asks the nodes, but one may have been silent or have joined since.
    pub fn check(&self) -> Result<()> {
        ensure!(
            self.path.metadata().is_ok_and(|folder| folder.ino() == self.inode),
            "{:?} on this node is not the folder that the client saw at submission\n\
             hint: submit the job again once the nodes are up, so that it copies what they do not share",
            self.path
        );
        Ok(())
    }
}

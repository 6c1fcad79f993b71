//! A model of one job's staging folders and output, as `mr_storage::Staging` treats them.

use std::collections::{BTreeMap, BTreeSet};

use mr_core::ids::{AttemptId, ContainerId};

pub type Files = BTreeSet<AttemptId>;

#[derive(Default)]
pub struct Disk {
    /// By the number of the AM in each one's name.
    folders: BTreeMap<u32, Folder>,
    pub output: Option<Output>,
    /// The latest AM that has looked for a folder to take over.
    fence: u32,
}

struct Folder {
    staged: Files,
    /// None once it has become the output.
    gathered: Option<Files>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Output {
    Published(Files),
    /// Somebody else has taken the name.
    Foreign,
}

pub enum Publishing {
    Gathered,
    Renamed,
    DoneAlready,
    Failed,
}

impl Disk {
    fn check_fence(&self, master: ContainerId) {
        assert!(master.master_attempt >= self.fence, "{master} changes files after AM {} began", self.fence);
    }

    fn folder(&mut self, master: ContainerId) -> Option<&mut Folder> {
        self.folders.get(&master.master_attempt).inspect(|_| self.check_fence(master))?;
        self.folders.get_mut(&master.master_attempt)
    }

    /// False if no earlier AM has left a folder.
    pub fn take_over(&mut self, master: ContainerId) -> bool {
        self.fence = self.fence.max(master.master_attempt);
        let earlier = self.folders.extract_if(..master.master_attempt, |_, _| true).next();
        let Some((_, folder)) = earlier else { return false };
        self.check_fence(master);
        self.folders.insert(master.master_attempt, folder);
        true
    }

    /// False if the output exists.
    pub fn create(&mut self, master: ContainerId) -> bool {
        if self.output.is_none() {
            self.check_fence(master);
            let folder = Folder { staged: Files::new(), gathered: Some(Files::new()) };
            self.folders.insert(master.master_attempt, folder);
        }
        self.output.is_none()
    }

    /// False if the folder is gone.
    pub fn write(&mut self, master: ContainerId, attempt: AttemptId) -> bool {
        self.folder(master).map(|folder| folder.staged.insert(attempt)).is_some()
    }

    pub fn has_file(&self, master: ContainerId, attempt: AttemptId) -> bool {
        self.folders.get(&master.master_attempt).is_some_and(|folder| folder.staged.contains(&attempt))
    }

    /// False if there is no file to lose.
    pub fn lose_file(&mut self, rng: &mut fastrand::Rng) -> bool {
        let Some(Folder { staged, .. }) = self.folders.values_mut().next() else { return false };
        rng.choice(staged.iter()).copied().is_some_and(|file| staged.remove(&file))
    }

    /// One rename: of a file into the gathered ones, or of those to the output.
    pub fn publish_step(&mut self, master: ContainerId, files: &Files) -> Publishing {
        let (is_free, is_published) = (self.output.is_none(), self.is_published());
        let Some(Folder { staged, gathered: slot @ Some(_) }) = self.folder(master) else {
            return if is_published { Publishing::DoneAlready } else { Publishing::Failed };
        };
        let gathered = slot.get_or_insert_default();
        match files.difference(gathered).next().copied() {
            Some(file) if staged.remove(&file) => {
                gathered.insert(file);
                Publishing::Gathered
            }
            None if is_free => {
                self.output = slot.take().map(Output::Published);
                Publishing::Renamed
            }
            _ => Publishing::Failed,
        }
    }

    /// Removes one thing. False once the folder is gone.
    pub fn remove_step(&mut self, master: ContainerId) -> bool {
        let Some(folder) = self.folder(master) else { return false };
        if folder.gathered.take().is_none() && std::mem::take(&mut folder.staged).is_empty() {
            self.folders.remove(&master.master_attempt);
        }
        true
    }

    pub fn is_published(&self) -> bool {
        matches!(self.output, Some(Output::Published(_)))
    }

    pub fn has_folder_of(&self, master: ContainerId) -> bool {
        self.folders.contains_key(&master.master_attempt)
    }

    pub fn has_folder(&self) -> bool {
        !self.folders.is_empty()
    }
}

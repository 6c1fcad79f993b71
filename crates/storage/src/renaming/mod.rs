//! For a file system with real folders: trees and outputs that appear whole, by one rename.

mod committer;
mod folders;
mod in_place;
mod writer;

pub(crate) use committer::RenamingCommitter;
pub(crate) use folders::{Folders, LOCK_LIMIT, Lock};
pub(crate) use writer::{RenamingWriter, is_draft};

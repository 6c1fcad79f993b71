//! A job's input and output, wherever they live. Internal: only `mr-sdk` is a public API.

mod folder;
mod glob;
mod listing;
mod output;
mod reading;
mod s3;
mod staging;
pub mod store;

pub use folder::holds_only_output;
pub use listing::{Listing, expand, list};
pub use output::{replace_only_before, replace_only_current};
pub use reading::{check_unchanged, open};
pub use staging::{StagedFile, Staging, check_output};

fn unresolved(location: &mr_core::location::Location) -> anyhow::Error {
    anyhow::anyhow!(
        "{location} is in a cluster's store, and this job has none\nhint: pass --rm, or use a path"
    )
}

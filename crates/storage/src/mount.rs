//! Finding the file system that a location names.

use std::sync::Arc;

use anyhow::{Result, bail};
use mr_core::location::Location;
use mr_core::properties::Properties;

use crate::file_system::FileSystem;
use crate::hdfs::Hdfs;
use crate::local::Local;
use crate::s3::Bucket;

/// The one on which `location.path()` lies. It contacts nothing yet.
pub fn mount(location: &Location, settings: &Properties) -> Result<Arc<dyn FileSystem>> {
    Ok(match location {
        Location::File(_) => Arc::new(Local),
        Location::Url { scheme: "s3", host, .. } => {
            Arc::new(Bucket::open(host, "", location.with_path(""), settings)?)
        }
        Location::Url { scheme: "hdfs", host, .. } => {
            Arc::new(Hdfs::open(host, "", location.with_path(""), settings)?)
        }
        _ => {
            bail!("{location} is in a cluster's store, and this job has none\nhint: pass --rm, or use a path")
        }
    })
}

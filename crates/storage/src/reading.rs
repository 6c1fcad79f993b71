//! Reading an input file.

use std::fs::{File, Metadata};
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
use mr_core::location::Location;
use mr_core::properties::Properties;
use mr_core::task::{InputFile, TaskError, TaskErrorKind};

use crate::s3::{Bucket, Reader};
use crate::unresolved;

/// Reads from the start of `wanted` to the end of the file, unbuffered; only `wanted` is read ahead.
/// Fails if the file is not as it was when listed. An error in reading may hold a `TaskError`.
pub fn open(input: &InputFile, wanted: Range<u64>, settings: &Properties) -> Result<Box<dyn Read + Send>> {
    let path = match &input.location {
        Location::File(path) => path,
        Location::S3 { bucket, key } => {
            let (bucket, key) = Bucket::open(bucket, key, settings)?;
            return Ok(Box::new(Reader::new(bucket, key, input.clone(), wanted)));
        }
        Location::Store(_) => return Err(unresolved(&input.location)),
    };
    let cannot_read = || format!("cannot read the input {}", input.location);
    let mut file = File::open(path).with_context(cannot_read)?;
    compare(input, &file.metadata().with_context(cannot_read)?)?;
    if input.len == 0 && file.read(&mut [0]).with_context(cannot_read)? > 0 {
        let message = format!(
            "the input {} has content although its size is 0, as files in /proc do\nhint: copy it to a file with cat",
            input.location
        );
        return Err(TaskError::new(TaskErrorKind::Permanent, message).into());
    }
    file.seek(SeekFrom::Start(wanted.start)).with_context(cannot_read)?;
    Ok(Box::new(file))
}

/// Fails if the file is not as it was when listed. What was read can be trusted only after this.
pub fn check_unchanged(input: &InputFile) -> Result<()> {
    // S3 checks the etag with each range.
    let Location::File(path) = &input.location else { return Ok(()) };
    compare(input, &path.metadata().with_context(|| format!("cannot read the input {}", input.location))?)
}

fn compare(input: &InputFile, metadata: &Metadata) -> Result<()> {
    if metadata.len() != input.len || version(metadata) != input.version {
        return Err(changed(input).into());
    }
    Ok(())
}

pub(crate) fn changed(input: &InputFile) -> TaskError {
    let message = format!(
        "the input {} changed while the job ran\nhint: run the job on a copy that nothing writes to",
        input.location
    );
    TaskError::new(TaskErrorKind::Permanent, message)
}

pub(crate) fn version(metadata: &Metadata) -> String {
    format!("{}.{:09}", metadata.mtime(), metadata.mtime_nsec())
}

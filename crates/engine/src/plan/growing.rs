//! Files that are still being written. The last line of one may be half of a line.

use std::io::Read;

use anyhow::Result;
use memchr::memmem;
use mr_core::properties::classes::InputFormat;
use mr_core::task::InputFile;
use mr_core::text::count;

use crate::input::{Layout, to_cut};

const FIRST_TAIL_BYTES: u64 = 4 << 10;

/// Shortens each file to its whole records, and gives a warning if that leaves anything out.
pub(super) fn keep_whole_records(files: &mut [InputFile], layout: &Layout) -> Result<Option<String>> {
    let mut shortened = Vec::new();
    for file in files {
        let len = whole_len(file, layout)?;
        if std::mem::replace(&mut file.len, len) > len {
            shortened.push(&file.location);
        }
    }
    Ok(shortened.first().map(|first| {
        let files = count(shortened.len() as u64, "file");
        format!("the last line of {files}, such as {first}, has no end yet, and is left out")
    }))
}

fn whole_len(file: &InputFile, layout: &Layout) -> Result<u64> {
    if let Some(len) = layout.record_len {
        return Ok(file.len - file.len % len as u64);
    }
    // What is packed is whole, or fails as cut short.
    let Some(text) = to_cut(file, layout)?.filter(|_| layout.format != InputFormat::SequenceFile) else {
        return Ok(file.len);
    };
    let mut tail_bytes = FIRST_TAIL_BYTES;
    loop {
        let (start, mut tail) = (file.len.saturating_sub(tail_bytes), Vec::new());
        mr_storage::open(file, start..file.len, layout.settings)?.read_to_end(&mut tail)?;
        let end = match &layout.delimiter {
            Some(delimiter) => memmem::rfind(&tail, delimiter).map(|at| at + delimiter.len()),
            None => tail
                .iter()
                .rposition(|byte| *byte == b'\n' || text.cr_ends_line && *byte == b'\r')
                .map(|at| at + 1),
        };
        match end {
            Some(end) => return Ok(start + end as u64),
            None if start == 0 => return Ok(0),
            // Its map will say that the line is too long.
            None if tail_bytes > layout.limits.record_bytes as u64 => return Ok(file.len),
            None => tail_bytes *= 2,
        }
    }
}

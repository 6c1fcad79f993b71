//! The log of a container or of an attempt, kept within a cap.
//!
//! The start goes to the file as it comes. Past that, the latest bytes wait in memory until the log
//! is dropped. So the file only ever grows, and readers can follow it by offset.

use std::collections::VecDeque;
use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

const START_BYTES: usize = 8 << 20;
const END_BYTES: usize = 2 << 20;
/// How much of the log an error quotes.
const REPORT_BYTES: usize = 2048;

/// Trouble with the file fails nothing. A node's health check names its cause.
pub struct CappedLog {
    path: PathBuf,
    /// Made by the first write, since most tasks say nothing.
    file: Option<File>,
    len: usize,
    latest: VecDeque<u8>,
    /// Where the part that `last_lines` may quote starts.
    quoted_from: usize,
}

impl CappedLog {
    pub fn new(path: PathBuf) -> Self {
        Self { path, file: None, len: 0, latest: VecDeque::new(), quoted_from: 0 }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.store(&bytes[..bytes.len().min(START_BYTES.saturating_sub(self.len))]);
        self.len += bytes.len();
        self.latest.extend(bytes);
        let kept = self.len.saturating_sub(START_BYTES).clamp(REPORT_BYTES, END_BYTES);
        self.latest.drain(..self.latest.len().saturating_sub(kept));
    }

    fn store(&mut self, bytes: &[u8]) {
        if self.file.is_none() && !bytes.is_empty() {
            let _ = self
                .path
                .parent()
                .map(|folder| DirBuilder::new().recursive(true).mode(crate::modes::OWNER).create(folder));
            // Never an existing name, which a task could have made a link to a file that it may not write.
            self.file = File::create_new(&self.path).ok();
        }
        if let Some(file) = &mut self.file {
            let _ = file.write_all(bytes);
        }
    }

    fn last(&self, len: usize) -> Vec<u8> {
        self.latest.range(self.latest.len().saturating_sub(len)..).copied().collect()
    }

    /// The last whole lines, or the end of the last line if that is longer.
    pub fn last_lines(&self) -> String {
        let len = self.len - self.quoted_from;
        let bytes = self.last(len.min(REPORT_BYTES));
        let text = String::from_utf8_lossy(bytes.trim_ascii_end());
        text.split_once('\n').filter(|_| len > REPORT_BYTES).map_or(&*text, |(_, whole)| whole).into()
    }

    pub fn forget_last_lines(&mut self) {
        self.quoted_from = self.len;
    }
}

impl Write for CappedLog {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.push(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for CappedLog {
    fn drop(&mut self) {
        let unwritten = self.len.saturating_sub(START_BYTES);
        if unwritten > END_BYTES {
            self.store(format!("\n[mr left out {} bytes here]\n", unwritten - END_BYTES).as_bytes());
        }
        self.store(&self.last(unwritten));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The file, if there is one, and the lines for the report.
    fn keep(written: &str) -> (Option<String>, String) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        let mut log = CappedLog::new(path.clone());
        written.as_bytes().chunks(5000).for_each(|chunk| log.push(chunk));
        let report = log.last_lines();
        drop(log);
        (std::fs::read_to_string(path).ok(), report)
    }

    #[test]
    fn the_report_is_bounded_and_starts_at_a_line() {
        let long = "x".repeat(5000);
        assert_eq!(keep(""), (None, String::new()));
        assert_eq!(keep("a\nb\n").1, "a\nb");
        assert_eq!(keep(&format!("{long}\nlast")).1, "last");
        assert_eq!(keep(&long).1, long[..REPORT_BYTES]);
    }

    #[test]
    fn a_log_is_whole_up_to_the_cap_and_then_loses_its_middle() {
        let text = "0123456789\n".repeat(1 << 20);
        for len in [START_BYTES, START_BYTES + 1, START_BYTES + END_BYTES] {
            assert!(keep(&text[..len]).0.unwrap() == text[..len], "{len}");
        }
        let (start, end) = (&text[..START_BYTES], &text[text.len() - END_BYTES..]);
        assert!(keep(&text).0.unwrap() == format!("{start}\n[mr left out 1048576 bytes here]\n{end}"));
    }
}

//! Reading the manifest of a user's jar.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::Result;

const MAX_MANIFEST_BYTES: u64 = 1 << 16;

/// What a jar's manifest says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MainClass {
    /// It is Hadoop's streaming jar.
    Streaming,
    Other,
    None,
}

impl MainClass {
    pub fn of(jar: &Path) -> Result<Self> {
        let mut archive = zip::ZipArchive::new(File::open(jar)?)?;
        let mut manifest = Vec::new();
        if let Ok(entry) = archive.by_name("META-INF/MANIFEST.MF") {
            entry.take(MAX_MANIFEST_BYTES).read_to_end(&mut manifest)?;
        }
        let manifest = String::from_utf8_lossy(&manifest).to_ascii_lowercase();
        Ok(match manifest.lines().find_map(|line| line.strip_prefix("main-class:")) {
            Some(name) if name.trim().starts_with("org.apache.hadoop.streaming.") => Self::Streaming,
            Some(_) => Self::Other,
            None => Self::None,
        })
    }
}

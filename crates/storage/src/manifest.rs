//! `.mr-manifest`, in which an output lists its files, so that they can be told from what someone has added since. For
//! `--resume` it also says what made them. Equal outputs have equal manifests.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

pub const MANIFEST: &str = ".mr-manifest";
const VERSION: u32 = 1;
/// Starts the last member of the JSON object: a CRC-32 of all before it.
const CHECKSUM: &str = ",\"checksum\":";

#[derive(Default, Deserialize)]
pub struct Manifest {
    version: u32,
    /// The job that is changing the output. Until it is done, the files of both the old and the new output are listed.
    #[serde(default)]
    pub committing: String,
    /// Digests of what made the units. Empty if the output cannot be resumed.
    #[serde(default)]
    pub code: String,
    /// For Python, which keeps their types: the columns of the input.
    #[serde(default)]
    pub columns: String,
    /// Paths below the output, besides those of the units.
    files: BTreeSet<String>,
    #[serde(default)]
    pub units: Vec<UnitRecord>,
}

/// What came of one map or, in a job with reducers, of the whole job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct UnitRecord {
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub input: String,
    pub identity: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub failed: bool,
    pub files: Vec<String>,
    /// In all of them.
    pub bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<String>,
    /// The group, name and value of each of the user's own, and of the bad records.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub counters: Vec<(String, String, i64)>,
}

/// A `Manifest` as it is written, with nothing copied.
#[derive(Serialize)]
struct Written<'a> {
    version: u32,
    #[serde(skip_serializing_if = "str::is_empty")]
    committing: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    code: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    columns: &'a str,
    files: BTreeSet<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    units: Vec<&'a UnitRecord>,
}

/// `names` may repeat those of the units.
pub(crate) fn text<'a>(
    names: impl Iterator<Item = &'a str>,
    [code, columns]: [&str; 2],
    units: Vec<&UnitRecord>,
    committing: &str,
) -> String {
    let of_units: HashSet<_> = units.iter().flat_map(|unit| &unit.files).map(String::as_str).collect();
    let files = names.filter(|name| !of_units.contains(name)).collect();
    let mut text =
        serde_json::to_string(&Written { version: VERSION, committing, code, columns, files, units })
            .expect("it holds only numbers and strings");
    text.pop();
    let checksum = crc32fast::hash(text.as_bytes());
    text + &format!("{CHECKSUM}{checksum}}}\n")
}

impl Manifest {
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self> {
        let parse = || {
            let text = str::from_utf8(bytes).ok()?;
            let (checked, rest) = text.rsplit_once(CHECKSUM)?;
            let is_intact =
                rest.trim_end().strip_suffix('}')?.parse() == Ok(crc32fast::hash(checked.as_bytes()));
            let stays_inside = |name: &str| name.split('/').all(|part| !matches!(part, "" | "." | ".."));
            let manifest: Self = serde_json::from_str(text).ok()?;
            (is_intact && manifest.version == VERSION && manifest.names().all(stays_inside))
                .then_some(manifest)
        };
        parse().with_context(|| format!("it exists, and its {MANIFEST} is damaged or from a later release"))
    }

    /// Of all the output's files.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.files.iter().chain(self.units.iter().flat_map(|unit| &unit.files)).map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manifest_reads_back_and_no_damaged_one_is_believed() {
        let unit = UnitRecord { name: CHECKSUM.into(), files: vec!["a/é".into()], ..UnitRecord::default() };
        let written = text(["a/é", "b"].into_iter(), ["code", ""], vec![&unit], "");
        let read = Manifest::parse(written.as_bytes()).unwrap();
        assert_eq!((Vec::from_iter(read.names()), &read.units[..]), (vec!["b", "a/é"], &[unit][..]));
        for at in 0..written.len() - 1 {
            let mut flipped = written.clone().into_bytes();
            flipped[at] ^= 1;
            assert!(
                Manifest::parse(&flipped).is_err() && Manifest::parse(&written.as_bytes()[..at]).is_err()
            );
        }
        for name in ["../a", "/a", "a/../../b", ""] {
            assert!(
                Manifest::parse(text([name].into_iter(), [""; 2], Vec::new(), "").as_bytes()).is_err(),
                "{name}"
            );
        }
    }
}

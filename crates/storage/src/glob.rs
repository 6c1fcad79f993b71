//! Hadoop's globs: `*`, `?`, `[a-c]`, `[^a]`, `[!a]` and nested `{a,b}`.

use std::cell::Cell;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use globset::GlobBuilder;
use mr_core::diagnostic::DiagnosticKind::NotFound;
use regex::{Captures, Regex, RegexBuilder};

use crate::file_system::{Entry, FileSystem, Kind, check_count, unless};

const MAX_ALTERNATIVES: usize = 10_000;
const MAX_LOOKS: usize = 5_000_000;
/// For all the text that spelling them out makes.
const MAX_SPELT_BYTES: usize = 16 << 20;
/// The library that reads braces calls itself for each level.
const MAX_OPENING_BRACES: usize = 100;

/// What a pattern matches, in name order. A name that exists stands for itself, even if it holds brackets.
/// Names that start with `spared` match only a pattern that does too.
pub fn glob(fs: &dyn FileSystem, pattern: &Path, spared: &str) -> Result<Vec<Entry>> {
    let spelt_out = pattern.to_str().map(alternatives).transpose()?.unwrap_or_default();
    let (mut matches, looks) = (Vec::new(), &Cell::new(0));
    for alternative in spelt_out.iter().filter(|alternative| *alternative != pattern) {
        matches.extend(match_names(fs, alternative, spared, looks)?);
        check_count(matches.len(), pattern)?;
    }
    if !matches.is_empty() {
        return Ok(matches);
    }
    // The braces may also be in the very names of folders.
    match match_names(fs, pattern, spared, looks) {
        Err(error) if error.is::<BadGlob>() && spelt_out.iter().any(|one| pattern != one) => Ok(Vec::new()),
        matches => matches,
    }
}

/// `looks` counts the names that were tried.
fn match_names(fs: &dyn FileSystem, pattern: &Path, spared: &str, looks: &Cell<usize>) -> Result<Vec<Entry>> {
    let literal = fs.stat(pattern)?;
    if literal.is_some() || !pattern.iter().any(is_glob) {
        return Ok(Vec::from_iter(literal));
    }
    // Cut and not rebuilt, since on S3 `a//b` is not `a/b`.
    let start = pattern.ancestors().find(|start| !start.iter().any(is_glob)).unwrap_or(pattern);
    let mut matches = Vec::from_iter(fs.stat(start)?);
    for name in pattern.iter().skip(start.iter().count()) {
        let text = name.to_string_lossy();
        let (mut deeper, mut glob) = (Vec::new(), None);
        // A link that is not followed is tried too, so that its error is not taken for no match.
        for parent in matches.iter().filter(|parent| parent.kind != Kind::File) {
            if let Some(literal) = fs.stat(&parent.path.join(name))? {
                deeper.push(literal);
            } else if is_glob(name) {
                let glob = match &glob {
                    Some(glob) => glob,
                    None => glob.insert(Glob::new(&text)?),
                };
                let is_spared = |name: &OsStr| {
                    !text.starts_with(spared) && name.as_bytes().starts_with(spared.as_bytes())
                };
                let children = fs.list(&parent.path, &|name| {
                    looks.update(|looks| looks + 1);
                    glob.is_match(name) && !is_spared(name)
                });
                deeper.extend(unless(NotFound, children)?.unwrap_or_default());
            }
            looks.update(|looks| looks + 1);
            ensure!(
                looks.get() <= MAX_LOOKS,
                "the glob has to try over {MAX_LOOKS} names\nhint: make its folders more exact, or give them one by one"
            );
            check_count(deeper.len(), pattern)?;
        }
        matches = deeper;
    }
    Ok(matches)
}

fn is_glob(name: &OsStr) -> bool {
    name.as_bytes().iter().any(|byte| b"*?[{\\".contains(byte))
}

#[derive(Debug, thiserror::Error)]
#[error("{0}\nhint: no file has this very name, so it is read as a glob; check the spelling")]
struct BadGlob(globset::Error);

/// A pattern for one name.
pub struct Glob(Regex);

impl Glob {
    pub fn is_match(&self, name: impl AsRef<OsStr>) -> bool {
        self.0.is_match(&name.as_ref().to_string_lossy())
    }

    pub fn new(name: &str) -> Result<Self> {
        ensure!(
            name.matches('{').count() <= MAX_OPENING_BRACES,
            "a name has over {MAX_OPENING_BRACES} pairs of braces\nhint: list all choices in one pair"
        );
        let glob = GlobBuilder::new(name).empty_alternates(true).build().map_err(BadGlob)?;
        // The library's expression is over bytes. Spelt in letters again, `?` and `[é]` each match one letter.
        let letters = |found: &Captures| match found.get(1) {
            Some(escapes) => {
                let bytes = escapes.as_str().split("\\x").filter_map(|hex| u8::from_str_radix(hex, 16).ok());
                String::from_utf8_lossy(&bytes.collect::<Vec<_>>()).into_owned()
            }
            None => found[0].to_owned(),
        };
        let escapes = Regex::new(r"\\\\|((?:\\x[0-9a-f]{2})+)")?;
        let expression = escapes.replace_all(glob.regex().trim_start_matches("(?-u)"), letters);
        let regex = RegexBuilder::new(&expression).dot_matches_new_line(true).build();
        Ok(Self(
            regex
                .ok()
                .context("the glob is too intricate\nhint: simplify it, or give its paths one by one")?,
        ))
    }
}

/// Spells out braces that hold a slash, since a glob is matched one name at a time.
fn alternatives(pattern: &str) -> Result<Vec<PathBuf>> {
    let climbs = |path: &str| path.split('/').filter(|name| *name == "..").count();
    let (mut done, mut left) = (Vec::new(), vec![pattern.to_owned()]);
    let mut bytes = 0;
    while let Some(next) = left.pop() {
        match braces_with_slash(&next) {
            Some((braces, choices)) => {
                bytes += choices.len() * (next.len() - braces.len()) + braces.len();
                ensure!(
                    bytes <= MAX_SPELT_BYTES,
                    "the braces make over {MAX_SPELT_BYTES} bytes of paths\nhint: use * for some of them"
                );
                let spell = |choice| [&next[..braces.start], choice, &next[braces.end..]].concat();
                left.extend(choices.into_iter().rev().map(spell));
            }
            None => {
                // A pattern that was checked to stay in a folder must not leave it now.
                ensure!(
                    climbs(&next) == climbs(pattern),
                    "braces cannot hold ..\nhint: give that path on its own"
                );
                // With a slash at its end, a path would lead through a link, and on S3 to a folder's marker.
                let names = Path::new(&next).components();
                done.push(if pattern.contains("//") { names.as_path().into() } else { names.collect() });
            }
        }
        ensure!(
            done.len() + left.len() <= MAX_ALTERNATIVES,
            "the braces make over {MAX_ALTERNATIVES} paths\nhint: use * for some of them"
        );
    }
    Ok(done)
}

/// The first outermost pair with a slash inside, and its choices.
fn braces_with_slash(pattern: &str) -> Option<(Range<usize>, Vec<&str>)> {
    let (mut depth, mut marks) = (0usize, Vec::new());
    let mut letters = pattern.char_indices();
    while let Some((at, letter)) = letters.next() {
        match (letter, depth) {
            ('\\', _) => _ = letters.next(),
            ('{', 0) => (depth, marks) = (1, vec![at]),
            ('{', _) => depth += 1,
            (',', 1) => marks.push(at),
            ('}', 1) if pattern[marks[0]..at].contains('/') => {
                marks.push(at);
                let choices = marks.windows(2).map(|pair| &pattern[pair[0] + 1..pair[1]]).collect();
                return Some((marks[0]..at + 1, choices));
            }
            ('}', 1..) => depth -= 1,
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_or_class_matches_a_letter_of_any_length() {
        for pattern in ["n?e", "n[^a]e", "n[!a]e", "n[à-ü]e", "{x,n{é,o}}e", "n*"] {
            assert!(Glob::new(pattern).unwrap().is_match("née"), "{pattern}");
        }
        assert!(!Glob::new("n??e").unwrap().is_match("née"));
        assert!(Glob::new(r"\\xc3*").unwrap().is_match("\\xc3\n"));
    }

    #[test]
    fn only_braces_with_a_slash_are_spelt_out() {
        let spelt =
            |pattern| Vec::from_iter(alternatives(pattern).unwrap().into_iter().map(PathBuf::into_os_string));
        assert_eq!(spelt("{x,y}/{a/b,{c/d,e},}z"), ["{x,y}/a/bz", "{x,y}/c/dz", "{x,y}/ez", "{x,y}/z"]);
        assert_eq!(spelt(r"\{a/b}{c/d"), [r"\{a/b}{c/d"]);
        assert_eq!(
            [spelt("{a/,b/.}"), spelt("{a/,b}/c"), spelt("a//{b/,c}")],
            [["a", "b"], ["a/c", "b/c"], ["a//b", "a//c"]]
        );
        assert!(alternatives("in/.{.,a/b}").is_err());
        assert!(alternatives(&"{a/,b}".repeat(14)).is_err());
        assert!(
            alternatives(&("{a/,b}".repeat(13) + &"x".repeat(100_000)))
                .unwrap_err()
                .to_string()
                .contains("bytes")
        );
        assert!(Glob::new(&("{".repeat(50_000) + &"}".repeat(50_000))).is_err());
    }

    proptest::proptest! {
        #![proptest_config(proptest::prelude::ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            cases: 100,
            ..Default::default()
        })]

        #[test]
        fn any_pattern_stays_in_its_folder_and_is_read_or_explained(pattern in r"[{}{},,/.*?\[\]!^\\axé\-\n]{0,14}") {
            let climbs = |path: &Path| path.iter().filter(|name| *name == "..").count();
            let pattern = format!("in/{pattern}");
            for path in alternatives(&pattern).unwrap_or_default() {
                assert!(path.starts_with("in") && climbs(&path) == climbs(pattern.as_ref()));
            }
            for name in pattern.split('/') {
                if let Err(error) = Glob::new(name) {
                    assert!(error.is::<BadGlob>(), "{error}");
                }
                let escaped: String = name.chars().flat_map(|letter| ['\\', letter]).collect();
                assert!(Glob::new(&escaped).unwrap().is_match(name));
            }
        }
    }
}

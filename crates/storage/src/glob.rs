//! Hadoop's globs: `*`, `?`, `[a-c]`, `[^a]`, `[!a]` and nested `{a,b}`.

use std::ffi::OsStr;
use std::ops::Range;

use anyhow::{Result, ensure};
use globset::GlobBuilder;
use regex::{Captures, Regex, RegexBuilder};

const MAX_ALTERNATIVES: usize = 10_000;

pub(crate) fn is_glob(name: &str) -> bool {
    name.contains(['*', '?', '[', '{', '\\'])
}

#[derive(Debug, thiserror::Error)]
#[error("{0}\nhint: no file has this very name, so it is read as a glob; check the spelling")]
pub(crate) struct BadGlob(globset::Error);

/// A pattern for one name.
pub(crate) struct Glob(Regex);

impl Glob {
    pub fn is_match(&self, name: impl AsRef<OsStr>) -> bool {
        self.0.is_match(&name.as_ref().to_string_lossy())
    }
}

pub(crate) fn glob(name: &str) -> Result<Glob> {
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
    Ok(Glob(RegexBuilder::new(&expression).dot_matches_new_line(true).build()?))
}

/// Spells out braces that hold a slash, since a glob is matched one name at a time.
pub(crate) fn alternatives(pattern: &str) -> Result<Vec<String>> {
    let climbs = |path: &str| path.split('/').filter(|name| *name == "..").count();
    let (mut done, mut left) = (Vec::new(), vec![pattern.to_owned()]);
    while let Some(next) = left.pop() {
        match braces_with_slash(&next) {
            Some((braces, choices)) => {
                let spell = |choice| [&next[..braces.start], choice, &next[braces.end..]].concat();
                left.extend(choices.into_iter().rev().map(spell));
            }
            None => {
                // A pattern that was checked to stay in a folder must not leave it now.
                ensure!(
                    climbs(&next) == climbs(pattern),
                    "braces cannot hold ..\nhint: give that path on its own"
                );
                done.push(next);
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
            assert!(glob(pattern).unwrap().is_match("née"), "{pattern}");
        }
        assert!(!glob("n??e").unwrap().is_match("née"));
        assert!(glob(r"\\xc3*").unwrap().is_match("\\xc3\n"));
    }

    #[test]
    fn only_braces_with_a_slash_are_spelt_out() {
        assert_eq!(
            alternatives("{x,y}/{a/b,{c/d,e},}z").unwrap(),
            ["{x,y}/a/bz", "{x,y}/c/dz", "{x,y}/ez", "{x,y}/z"]
        );
        assert_eq!(alternatives(r"\{a/b}{c/").unwrap(), [r"\{a/b}{c/"]);
        assert!(alternatives("in/.{.,a/b}").is_err());
        assert!(alternatives(&"{a/,b}".repeat(14)).is_err());
    }
}

//! `${key}` in a value stands for another property, and `${env.NAME}` for a variable.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::env;

use super::error::{MAX_DEPTH, MAX_PROPERTY_BYTES, MAX_REFERENCES, PropertyError};
use super::secrets::{is_secret, looks_secret};
use super::table::{current_key, definition};

/// The value, and whether a secret has become a part of it. A reference stays as it is if it names
/// nothing, or the property that it is in.
pub(super) fn value_of(
    key: &str,
    written: &BTreeMap<String, String>,
    bytes_left: &mut usize,
) -> Result<(String, bool), PropertyError> {
    let mut expansion =
        Expansion { top: key, written, references: 0, value: String::new(), quotes_secret: false };
    expansion.append(key, &written[key], 0)?;
    // A reference costs time even if it stands for nothing.
    let bytes = expansion.value.len() + "${name}".len() * expansion.references;
    *bytes_left = bytes_left.checked_sub(bytes).ok_or(PropertyError::TooLongInAll)?;
    Ok((expansion.value, expansion.quotes_secret))
}

struct Expansion<'a> {
    top: &'a str,
    written: &'a BTreeMap<String, String>,
    references: usize,
    value: String,
    quotes_secret: bool,
}

impl<'a> Expansion<'a> {
    fn append(&mut self, key: &str, text: &str, depth: usize) -> Result<(), PropertyError> {
        let name = |top: &str| top.chars().take(100).collect();
        if depth > MAX_DEPTH || self.references > MAX_REFERENCES {
            return Err(PropertyError::EndlessReferences(name(self.top)));
        }
        for piece in text.split_inclusive('}') {
            let reference = piece.strip_suffix('}').and_then(|piece| piece.rsplit_once("${"));
            let reference = reference.map(|(before, other)| (before, current_key(other)));
            match reference.and_then(|(before, other)| Some((before, other, self.look_up(other)?))) {
                Some((before, other, text)) if other != key => {
                    self.value += before;
                    self.references += 1;
                    self.quotes_secret |= match other.strip_prefix("env.") {
                        Some(variable) => {
                            looks_secret(variable.split([':', '-']).next().unwrap_or_default(), &text)
                        }
                        None => is_secret(other, |key| self.written.get(key).map(String::as_str)),
                    };
                    self.append(other, &text, depth + 1)?;
                }
                _ => self.value += piece,
            }
            if self.value.len() > MAX_PROPERTY_BYTES {
                return Err(PropertyError::TooLong(name(self.top)));
            }
        }
        Ok(())
    }

    fn look_up(&self, key: &str) -> Option<Cow<'a, str>> {
        let default = || definition(key).map(|row| row.default).filter(|default| !default.is_empty());
        let text = self.written.get(key).map(String::as_str).or_else(default);
        text.map(Cow::from).or_else(|| of_process(key).map(Cow::from))
    }
}

/// What Hadoop takes from its environment, or from Java's own properties.
fn of_process(key: &str) -> Option<String> {
    match key {
        "user.name" => uzers::get_current_username().or_else(|| env::var_os("USER"))?.into_string().ok(),
        "user.home" => env::var("HOME").ok(),
        "user.dir" => env::current_dir().ok()?.into_os_string().into_string().ok(),
        _ => {
            let variable = key.strip_prefix("env.")?;
            let Some((name, default)) = variable.split_once('-') else { return env::var(variable).ok() };
            // As in a shell, `:-` also replaces a value that is empty.
            let value = env::var(name.trim_end_matches(':')).ok();
            Some(
                value
                    .filter(|value| !(value.is_empty() && name.ends_with(':')))
                    .unwrap_or_else(|| default.into()),
            )
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Properties, REDUCES};
    use super::*;

    fn expanded(text: &str) -> Result<String, PropertyError> {
        let others = [("b", "<${c}>"), ("c", "x"), ("mapreduce.job.name", "n"), ("my.password", "p")];
        Ok(Properties::expanded(others.into_iter().chain([("a", text)]))?.text("a").unwrap().into())
    }

    #[test]
    fn references_expand_under_any_name_or_stay() {
        assert_eq!(expanded("${b}{${c}} ${mapred.job.name} ${mapreduce.job.reduces}").unwrap(), "<x>{x} n 1");
        for text in ["${none}", "${a}", "${env.MR_NOT_SET}", "${", "$b}", "${}"] {
            assert_eq!(expanded(text).unwrap(), text);
        }
    }

    #[test]
    fn variables_expand_with_their_defaults() {
        let path = env::var("PATH").unwrap();
        assert_eq!(
            expanded("${env.PATH:-x} ${env.MR_NOT_SET:-a-b}${env.MR_NOT_SET-c}").unwrap(),
            path + " a-bc"
        );
    }

    #[test]
    fn what_quotes_a_secret_is_secret() {
        let settings = [("a", "x${b}"), ("b", "${my.password}"), ("c", "${user.dir}"), ("my.password", "p")];
        let all = Properties::expanded(settings).unwrap();
        assert_eq!(all.text("a"), Some("xp"));
        assert_eq!(["a", "b", "c"].map(|key| is_secret(key, |key| all.text(key))), [true, true, false]);
        for (key, value) in [("mapreduce.job.name", "${my.password}"), ("mapreduce.map.env", "A=hush,x")] {
            let error =
                Properties::expanded([(key, value), ("my.password", "hush")]).unwrap_err().to_string();
            assert!(error.starts_with(key) && !error.contains("hush"), "{error}");
        }
    }

    #[test]
    fn a_value_is_checked_once_it_is_expanded() {
        assert_eq!(Properties::expanded([(REDUCES.key(), "${n}"), ("n", "3")]).unwrap().get(&REDUCES), 3);
        assert!(Properties::expanded([(REDUCES.key(), "${n}")]).is_err());
    }

    #[test]
    fn loops_and_explosions_are_refused() {
        let endless = |key: &str| Err(PropertyError::EndlessReferences(key.into()));
        assert_eq!(Properties::expanded([("a", "${b}"), ("b", "${a}")]), endless("a"));
        let tree = |leaf: String| {
            let levels = (0..15).map(|level| (format!("k{level}"), format!("${{k{}}}", level + 1).repeat(9)));
            Properties::expanded(levels.chain([("k15".into(), leaf)]))
        };
        assert_eq!(tree(String::new()), endless("k0"));
        assert_eq!(tree("x".repeat(1000)), Err(PropertyError::TooLong("k0".into())));
    }

    #[test]
    fn all_values_together_have_a_limit() {
        for (shared, reference) in
            [("x".repeat(99_000), "${big}".into()), (String::new(), "${big}".repeat(900))]
        {
            let settings = (0..9990).map(|number| (format!("k{number}"), String::clone(&reference)));
            let expanded = crate::properties::Properties::expanded(settings.chain([("big".into(), shared)]));
            assert_eq!(expanded, Err(PropertyError::TooLongInAll));
        }
    }

    proptest::proptest! {
        #![proptest_config(proptest::prelude::ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn any_references_expand_within_the_limit_or_are_refused(
            written in proptest::collection::btree_map("[abcé]", r"(\$\{[abcé]\}|\$\{env\.[a=\x00é]?:?-?|[${}aé]){0,12}", 1..5),
        ) {
            for (key, text) in &written {
                match value_of(key, &written, &mut { usize::MAX }) {
                    Ok((value, _)) => assert!(value.len() <= MAX_PROPERTY_BYTES && (text.contains("${") || value == *text)),
                    Err(error) => assert!(text.contains("${") && error.to_string().contains("hint: ")),
                }
            }
        }
    }
}

//! Settings under Hadoop's names. One table feeds parsing, typo hints and the reference page.

pub mod classes;
mod definition;
mod error;
mod expansion;
pub mod files;
pub mod kinds;
mod secrets;
mod table;
mod unknown;

use std::collections::BTreeMap;

pub use definition::{Definition, Property};
pub use error::{MAX_PROPERTIES, MAX_PROPERTY_BYTES, PropertyError};
use kinds::Kind;
pub use secrets::{is_credential, is_s3_credential, is_secret, looks_secret};
pub use table::*;

/// The properties that were set, under their current keys. Every known one holds a valid value;
/// unknown ones are kept for the tasks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Properties(BTreeMap<String, String>);

impl Properties {
    /// Takes settings from the lowest precedence to the highest: the last one of a key wins.
    pub fn new<K: AsRef<str>, V: Into<String>>(
        settings: impl IntoIterator<Item = (K, V)>,
    ) -> Result<Self, PropertyError> {
        let mut properties = Self::default();
        winners(settings).into_iter().try_for_each(|(key, value)| properties.set(&key, value))?;
        Ok(properties)
    }

    /// Like `new`, for settings as users write them: `${key}` stands for another property.
    pub fn expanded<K: AsRef<str>, V: Into<String>>(
        settings: impl IntoIterator<Item = (K, V)>,
    ) -> Result<Self, PropertyError> {
        let (written, mut properties) = (winners(settings), Self::default());
        let (mut derived, mut bytes_left) = (Vec::new(), error::MAX_TOTAL_BYTES);
        for key in written.keys() {
            let (value, quotes_secret) = expansion::value_of(key, &written, &mut bytes_left)?;
            if quotes_secret && definition(key).is_some() && !looks_secret(key, "") {
                return Err(PropertyError::ShownSecret(key.clone()));
            }
            properties.set(key, value)?;
            derived.extend(quotes_secret.then_some(key.as_str()));
        }
        if !derived.is_empty() {
            derived.extend(properties.text(REDACTED.key()));
            properties.set(REDACTED.key(), derived.join(","))?;
        }
        Ok(properties)
    }

    pub fn set(&mut self, key: &str, value: impl Into<String>) -> Result<(), PropertyError> {
        let (key, value) = (current_key(key), value.into());
        if key.len() + value.len() > MAX_PROPERTY_BYTES {
            return Err(PropertyError::TooLong(key.chars().take(100).collect()));
        }
        if self.0.len() >= MAX_PROPERTIES && !self.0.contains_key(key) {
            return Err(PropertyError::TooMany);
        }
        let row = definition(key);
        if row.is_some_and(|row| row.unset_by.contains(&value.trim())) {
            self.0.remove(key);
            return Ok(());
        }
        if let Some(Err(advice)) = row.map(|row| (row.check)(&value)) {
            let (is_secret, key) = (looks_secret(key, &value), key.into());
            return Err(if is_secret {
                PropertyError::BadSecret { key, advice }
            } else {
                PropertyError::BadValue { key, value: crate::text::abridged(&value, 200), advice }
            });
        }
        self.0.insert(key.into(), value);
        Ok(())
    }

    pub fn get<K: Kind>(&self, property: &Property<K>) -> K::Value {
        K::parse(self.text(property.key()).unwrap_or(property.definition.default))
            .expect("values are checked when set, and defaults by a test")
    }

    pub fn is_set<K: Kind>(&self, property: &Property<K>) -> bool {
        self.0.contains_key(property.key())
    }

    /// A value as it was set, by its current key.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }
}

fn winners<K: AsRef<str>, V: Into<String>>(
    settings: impl IntoIterator<Item = (K, V)>,
) -> BTreeMap<String, String> {
    settings.into_iter().map(|(key, value)| (current_key(key.as_ref()).into(), value.into())).collect()
}

/// Whether a client of HDFS reads it.
pub fn is_for_hdfs(key: &str) -> bool {
    ["dfs.", "mr.hdfs.", "ipc.client.", "hadoop.security.auth", "hadoop.security.token.", "hadoop.rpc."]
        .iter()
        .any(|start| key.starts_with(start))
}

/// The key that gives an `fs.s3a.` setting to one bucket alone.
pub fn bucket_key(key: &str, bucket: &str) -> String {
    key.replacen("fs.s3a.", &format!("fs.s3a.bucket.{bucket}."), 1)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_default_is_valid_and_every_key_unique() {
        let mut keys = BTreeSet::new();
        for row in definitions() {
            assert_eq!((row.check)(row.default), Ok(()), "{}", row.key);
            assert!(row.old_keys.iter().chain([&row.key]).all(|key| keys.insert(key)), "{}", row.key);
        }
    }

    #[test]
    fn the_last_setting_wins_under_either_name() {
        let properties = Properties::new([("mapreduce.job.reduces", "bad"), ("mapred.reduce.tasks", "3")]);
        assert_eq!(properties.unwrap().get(&REDUCES), 3);
    }

    #[test]
    fn a_memory_of_minus_one_is_the_default() {
        assert_eq!(Properties::new([(MAP_MEMORY_MB.key(), "-1")]).unwrap().get(&MAP_MEMORY_MB), 1024);
    }

    #[test]
    fn a_bad_value_names_the_key_and_what_would_do() {
        assert_eq!(
            Properties::new([("mapreduce.job.reduces", "two")]).unwrap_err().to_string(),
            "mapreduce.job.reduces cannot be \"two\": it must be a whole number from 0 to 100000"
        );
    }
}

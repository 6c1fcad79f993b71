//! The scheduler's settings, from the RM's properties.

use std::collections::BTreeMap;

use mr_core::Millis;
use mr_core::properties::kinds::{Kind, Whole};
use mr_core::properties::{MIN_ALLOCATION_MB, Properties, QUEUE};
use mr_core::resources::Resources;

/// Each allocation compares every queue.
const MAX_QUEUES: usize = 100;

#[derive(Clone, Debug)]
pub struct Config {
    pub min_allocation_mb: u64,
    pub queues: BTreeMap<String, QueueConfig>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueConfig {
    pub weight: u64,
    /// `u64::MAX` in a dimension that has no cap.
    pub cap: Resources,
    /// Who may submit to it. Empty for everyone.
    pub users: Vec<String>,
    /// How long it waits under its share before containers are taken back for it.
    pub preempt_after: Option<Millis>,
}

impl Default for QueueConfig {
    fn default() -> Self {
        Self { weight: 1, cap: Resources::new(u64::MAX, u64::MAX), users: Vec::new(), preempt_after: None }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConfigError {
    #[error(
        "{0:?} is not a setting of a queue\n\
         hint: write [queues.NAME] with a name of one word, and under it weight, max-memory-mb, max-vcores, users or preempt-after-seconds"
    )]
    UnknownKey(String),
    #[error("{key} cannot be {value:?}: it must be {wanted}")]
    BadValue { key: String, value: String, wanted: String },
    #[error("more than {MAX_QUEUES} queues are configured\nhint: let several teams share a queue")]
    TooManyQueues,
}

const SETTINGS: [&str; 5] = ["weight", "max-memory-mb", "max-vcores", "preempt-after-seconds", "users"];

impl Config {
    /// Reads `queues.NAME.SETTING`. The default queue is always there.
    pub fn new(properties: &Properties) -> Result<Self, ConfigError> {
        let mut queues = BTreeMap::from([(QUEUE.definition.default.to_owned(), QueueConfig::default())]);
        for (key, value) in properties.iter() {
            let unknown = || ConfigError::UnknownKey(key.into());
            // A cap that silently does not apply is worse than a refusal.
            let is_misplaced = matches!(Vec::from_iter(key.split('.'))[..], [table, _, setting] if table != "queues" && SETTINGS.contains(&setting));
            if key == "queues" || key.starts_with("queue.") || is_misplaced {
                return Err(unknown());
            }
            let Some(rest) = key.strip_prefix("queues.") else { continue };
            let is_word = |name: &str| {
                !name.is_empty() && !name.contains(|c: char| c.is_whitespace() || c.is_control() || c == '.')
            };
            let (name, setting) =
                rest.rsplit_once('.').filter(|(name, _)| is_word(name)).ok_or_else(unknown)?;
            let queue = queues.entry(name.into()).or_default();
            match setting {
                "weight" => queue.weight = whole::<1>(key, value)?,
                "max-memory-mb" => queue.cap.memory_mb = whole::<1>(key, value)?,
                "max-vcores" => queue.cap.vcores = whole::<1>(key, value)?,
                "preempt-after-seconds" => queue.preempt_after = Some(1000 * whole::<0>(key, value)?),
                "users" => queue.users = users(key, value)?,
                _ => return Err(unknown()),
            }
        }
        if queues.len() > MAX_QUEUES {
            return Err(ConfigError::TooManyQueues);
        }
        Ok(Self { min_allocation_mb: properties.get(&MIN_ALLOCATION_MB).into(), queues })
    }
}

fn whole<const MIN: u32>(key: &str, value: &str) -> Result<u64, ConfigError> {
    let wanted = Whole::<MIN>::describe();
    let refusal = || ConfigError::BadValue { key: key.into(), value: value.into(), wanted };
    Whole::<MIN>::parse(value).map(Into::into).ok_or_else(refusal)
}

/// A list with no name could mean everyone or nobody.
fn users(key: &str, value: &str) -> Result<Vec<String>, ConfigError> {
    let names = value.split(|c: char| c == ',' || c.is_whitespace()).filter(|name| !name.is_empty());
    match &Vec::from_iter(names.map(String::from))[..] {
        [] => {
            let wanted = r#"names such as ["ana", "ben"], or "*" for everyone"#.into();
            Err(ConfigError::BadValue { key: key.into(), value: value.into(), wanted })
        }
        names if names.iter().any(|name| name == "*") => Ok(Vec::new()),
        names => Ok(names.into()),
    }
}

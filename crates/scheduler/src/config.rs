//! The scheduler's settings, from the RM's properties.

use std::collections::BTreeMap;

use mr_core::Millis;
use mr_core::properties::kinds::{Kind, Whole};
use mr_core::properties::{MIN_ALLOCATION_MB, Properties, QUEUE, QUEUES_PREFIX};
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
         hint: write [queues.NAME] with a name of one word, and under it {settings}",
        settings = setting_names()
    )]
    UnknownKey(String),
    #[error("{key} cannot be {value:?}: it must be {wanted}")]
    BadValue { key: String, value: String, wanted: String },
    #[error("more than {MAX_QUEUES} queues are configured\nhint: let several teams share a queue")]
    TooManyQueues,
}

/// Reads one setting into a queue, or says what its value must be.
type Setter = fn(&mut QueueConfig, &str) -> Result<(), String>;

const SETTINGS: [(&str, Setter); 5] = [
    ("weight", |queue, text| whole::<1>(text).map(|weight| queue.weight = weight)),
    ("max-memory-mb", |queue, text| whole::<1>(text).map(|most| queue.cap.memory_mb = most)),
    ("max-vcores", |queue, text| whole::<1>(text).map(|most| queue.cap.vcores = most)),
    ("users", |queue, text| users(text).map(|users| queue.users = users)),
    ("preempt-after-seconds", |queue, text| {
        whole::<0>(text).map(|seconds| queue.preempt_after = Some(1000 * seconds))
    }),
];

impl Config {
    /// The default queue is always there.
    pub fn new(properties: &Properties) -> Result<Self, ConfigError> {
        let mut queues = BTreeMap::from([(QUEUE.definition.default.to_owned(), QueueConfig::default())]);
        for (key, value) in properties.iter() {
            let unknown = || ConfigError::UnknownKey(key.into());
            let Some(rest) = key.strip_prefix(QUEUES_PREFIX) else {
                if is_meant_for_queue(key) {
                    return Err(unknown());
                }
                continue;
            };
            let (name, set) = match rest.split_once('.') {
                Some((name, setting)) => (name, Some(setter(setting).ok_or_else(unknown)?)),
                None if value.is_empty() => (rest, None),
                None => return Err(unknown()),
            };
            if name.is_empty() || name.contains(|c: char| c.is_whitespace() || c.is_control()) {
                return Err(unknown());
            }
            let queue = queues.entry(name.into()).or_default();
            if let Some(set) = set {
                set(queue, value).map_err(|wanted| ConfigError::BadValue {
                    key: key.into(),
                    value: value.into(),
                    wanted,
                })?;
            }
        }
        if queues.len() > MAX_QUEUES {
            return Err(ConfigError::TooManyQueues);
        }
        Ok(Self { min_allocation_mb: properties.get(&MIN_ALLOCATION_MB).into(), queues })
    }
}

fn setter(setting: &str) -> Option<Setter> {
    SETTINGS.into_iter().find(|(name, _)| *name == setting).map(|(_, set)| set)
}

fn setting_names() -> String {
    let [others @ .., last] = SETTINGS.map(|(name, _)| name);
    format!("{} or {last}", others.join(", "))
}

/// For a key whose prefix is misspelt. A cap that silently does not apply is worse than a refusal.
fn is_meant_for_queue(key: &str) -> bool {
    key == "queues" || key.starts_with("queue.") || key.splitn(3, '.').nth(2).and_then(setter).is_some()
}

fn whole<const MIN: u32>(text: &str) -> Result<u64, String> {
    Whole::<MIN>::parse(text).map(Into::into).ok_or_else(Whole::<MIN>::describe)
}

/// A list with no name could mean everyone or nobody.
fn users(text: &str) -> Result<Vec<String>, String> {
    let names = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|name| !name.is_empty());
    match &Vec::from_iter(names.map(String::from))[..] {
        [] => Err(r#"names such as ["ana", "ben"], or "*" for everyone"#.into()),
        names if names.iter().any(|name| name == "*") => Ok(Vec::new()),
        names => Ok(names.into()),
    }
}

//! What of a job's description may be shown, and kept after its end.

use std::collections::BTreeMap;

use mr_core::properties::is_secret;
use mr_proto as wire;

pub const MAX_SHOWN_INPUTS: usize = 20;
/// Wider than the secrets that are kept from tasks, since hiding too much from a page does no harm.
const HIDDEN_ENDINGS: [&str; 7] = ["token", "key", "passwd", "pwd", "credential", "credentials", ".env"];
const REDACTED: &str = "mapreduce.job.redacted-properties";

pub fn is_hidden(key: &str, properties: &BTreeMap<String, String>) -> bool {
    let lower = key.to_ascii_lowercase();
    is_secret(key)
        || HIDDEN_ENDINGS.iter().any(|ending| lower.ends_with(ending))
        || properties.get(REDACTED).is_some_and(|list| list.split(',').any(|listed| listed.trim() == key))
}

/// Without variables, the values of secret properties, and all but the first inputs.
pub fn fit_to_show(mut spec: wire::JobSpec) -> wire::JobSpec {
    spec.env.clear();
    spec.inputs.truncate(MAX_SHOWN_INPUTS);
    let hidden: Vec<_> =
        spec.properties.keys().filter(|key| is_hidden(key, &spec.properties)).cloned().collect();
    spec.properties.extend(hidden.into_iter().map(|key| (key, String::new())));
    spec
}

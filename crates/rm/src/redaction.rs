//! What of a job's description may be shown, and kept after its end.

use std::collections::BTreeMap;

use mr_core::properties::{REDACTED, is_secret};
use mr_proto as wire;

pub const MAX_SHOWN_INPUTS: usize = 20;

pub fn is_hidden(key: &str, properties: &BTreeMap<String, String>) -> bool {
    is_secret(key, |key| properties.get(key).map(String::as_str))
}

pub fn has_secrets(spec: &wire::JobSpec) -> bool {
    !spec.env.is_empty() || spec.properties.keys().any(|key| is_hidden(key, &spec.properties))
}

/// Without variables, the values of secret properties, and all but the first inputs.
pub fn fit_to_show(mut spec: wire::JobSpec) -> wire::JobSpec {
    spec.env.clear();
    spec.inputs.truncate(MAX_SHOWN_INPUTS);
    let hidden: Vec<_> =
        spec.properties.keys().filter(|key| is_hidden(key, &spec.properties)).cloned().collect();
    // Some are secret only by their value, which is about to go.
    if !hidden.is_empty() {
        spec.properties.insert(REDACTED.key().into(), hidden.join(","));
    }
    spec.client = None;
    spec.properties.extend(hidden.into_iter().map(|key| (key, String::new())));
    spec
}

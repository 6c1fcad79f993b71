//! Which variables a container starts with.

use std::env;
use std::ffi::OsString;

use anyhow::Result;
use mr_core::properties::{ENV_WHITELIST, Properties};
use mr_rpc::token::Token;

/// The node's own that are allowed, and what tells the daemons from others.
pub fn for_containers(properties: &Properties, cluster_token: &Token) -> Result<Vec<(OsString, OsString)>> {
    let allowed = properties.get(&ENV_WHITELIST);
    let inherited = env::vars_os().filter(|(name, value)| {
        is_listed(&name.to_string_lossy(), &allowed)
            && !value.to_string_lossy().contains(cluster_token.secret())
    });
    let (name, certificates) = mr_rpc::tls::container_variable(cluster_token)?;
    Ok(inherited.chain([(name.into(), certificates.into())]).collect())
}

fn is_listed(name: &str, list: &str) -> bool {
    let mut entries = list.split(',').map(str::trim);
    entries.any(|entry| entry.strip_suffix('*').map_or(name == entry, |start| name.starts_with(start)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_list_has_the_locale_and_no_keys() {
        let list = Properties::default().get(&ENV_WHITELIST);
        assert!(["PATH", "LC_ALL", "AWS_REGION"].iter().all(|name| is_listed(name, &list)));
        assert!(
            !["PGPASSWORD", "AWS_SECRET_ACCESS_KEY", "PATHS", "MR_TOKEN"]
                .iter()
                .any(|name| is_listed(name, &list))
        );
        assert!(is_listed("B", "A,\r\n B ,"));
    }
}

//! The node's variables for reaching S3. They may hold keys, so a container gets them through its standard input
//! and keeps them in memory, where neither its commands nor `/proc/PID/environ` show them.

use std::collections::BTreeMap;
use std::env;
use std::io::{self, Read};
use std::sync::OnceLock;

static RECEIVED: OnceLock<BTreeMap<String, String>> = OnceLock::new();

/// Those of the node in a container, and elsewhere this process's own.
pub fn for_s3() -> BTreeMap<String, String> {
    let own = || {
        let all =
            env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        all.filter(|(name, _)| name.starts_with("AWS_") || name.to_ascii_lowercase().ends_with("_proxy"))
            .collect()
    };
    RECEIVED.get().cloned().unwrap_or_else(own)
}

/// What an NM writes for `receive`: a length, and then `NAME=VALUE` and a NUL for each.
pub fn message(variables: &BTreeMap<String, String>) -> Vec<u8> {
    let body: String = variables.iter().map(|(name, value)| format!("{name}={value}\0")).collect();
    [&(body.len() as u32).to_le_bytes(), body.as_bytes()].concat()
}

pub fn receive(mut input: impl Read) -> io::Result<()> {
    let mut len = [0; 4];
    input.read_exact(&mut len)?;
    let body = io::read_to_string(input.take(u32::from_le_bytes(len).into()))?;
    let pairs = body.split('\0').filter_map(|pair| pair.split_once('='));
    let received = RECEIVED.get_or_init(|| pairs.map(|(name, value)| (name.into(), value.into())).collect());
    // The job's commands have this process's user id, and could otherwise read its memory.
    if received.contains_key("AWS_SECRET_ACCESS_KEY") {
        #[cfg(target_os = "linux")]
        rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    }
    Ok(())
}

//! Telling whether a path means the same thing to two processes. The same name is no proof.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use mr_os::usage::BOOT_ID;
use mr_proto::{FileIdentity, Findings, encode_path};

/// The most inputs in one probe.
pub const MAX_PROBED: usize = 4096;

pub fn identify(path: &Path) -> Option<FileIdentity> {
    let metadata = path.metadata().ok()?;
    Some(FileIdentity {
        path: encode_path(path),
        machine: BOOT_ID.clone(),
        device: metadata.dev(),
        inode: metadata.ino(),
        len: metadata.len(),
        modified_s: metadata.mtime(),
        modified_ns: metadata.mtime_nsec(),
    })
}

pub fn is_same(one: &FileIdentity, other: &FileIdentity) -> bool {
    let content = |file: &FileIdentity| (file.len, file.modified_s, file.modified_ns);
    let is_one_machine = !one.machine.is_empty() && one.machine == other.machine;
    (&one.path, one.inode) == (&other.path, other.inode)
        && if is_one_machine { one.device == other.device } else { content(one) == content(other) }
}

/// The nearest ancestor of an output that exists, which is where a job stages it.
pub fn home_of(output: &Path) -> &Path {
    output.ancestors().skip(1).find(|ancestor| ancestor.exists()).unwrap_or(Path::new("/"))
}

/// What holds for both groups of nodes.
pub fn common(one: Findings, other: Findings) -> Findings {
    let homes = one.output_home.zip(other.output_home);
    Findings {
        nodes: one.nodes + other.nodes,
        reads_input: one.reads_input.iter().zip(other.reads_input).map(|(one, other)| one & other).collect(),
        sees_marker: one.sees_marker && other.sees_marker,
        output_home: homes.filter(|(one, other)| is_same(one, other)).map(|(one, _)| one),
        writes_output: one.writes_output && other.writes_output,
        failure: String::new(),
        owners: [one.owners, other.owners].concat(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(machine: &str, device: u64, modified_ns: i64) -> FileIdentity {
        FileIdentity { machine: machine.into(), device, inode: 7, modified_ns, ..FileIdentity::default() }
    }

    #[test]
    fn devices_count_on_one_machine_and_times_across_machines() {
        assert!(is_same(&file("a", 1, 1), &file("a", 1, 2)));
        assert!(!is_same(&file("a", 1, 1), &file("a", 2, 1)));
        assert!(is_same(&file("a", 1, 1), &file("b", 2, 1)));
        assert!(!is_same(&file("a", 1, 1), &file("b", 1, 2)));
        assert!(!is_same(&file("", 1, 1), &file("", 1, 2)));
    }

    #[test]
    fn one_node_that_differs_is_enough() {
        let node = |device, sees| Findings {
            nodes: 1,
            reads_input: vec![true, sees],
            sees_marker: sees,
            output_home: Some(file("a", device, 0)),
            ..Findings::default()
        };
        assert_eq!(common(node(1, true), node(1, true)), Findings { nodes: 2, ..node(1, true) });
        assert_eq!(
            common(node(1, true), node(2, false)),
            Findings { nodes: 2, output_home: None, ..node(1, false) }
        );
    }
}

//! Whether this node's tasks would find what a client finds under the same names.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use mr_proto::{FileIdentity, Findings, ProbeRequest, TaskOwner, decode_path};
use mr_rpc::sharing::{home_of, identify, is_same};
use rustix::fs::{Access, Mode};

use crate::task_user::TaskUser;

pub fn probe(request: &ProbeRequest, user: Option<&TaskUser>) -> Findings {
    let reads = |theirs: &FileIdentity| {
        let path = decode_path(&theirs.path);
        identify(path).is_some_and(|ours| is_same(&ours, theirs)) && may(user, path, Access::READ_OK)
    };
    let home = (!request.output.is_empty()).then(|| home_of(decode_path(&request.output)));
    Findings {
        nodes: 1,
        reads_input: request.inputs.iter().map(reads).collect(),
        sees_marker: decode_path(&request.marker).exists(),
        output_home: home.and_then(identify),
        writes_output: home.is_some_and(|home| may(user, home, Access::READ_OK | Access::WRITE_OK)),
        failure: String::new(),
        owners: vec![TaskOwner {
            user: user.map_or_else(|| rustix::process::geteuid().as_raw(), |user| user.uid),
            group: user.zip(home.and_then(|home| home.metadata().ok())).map(|(user, home)| {
                if Mode::from_raw_mode(home.mode()).contains(Mode::SGID) { home.gid() } else { user.gid }
            }),
        }],
    }
}

/// For another user this goes by mode bits alone, and may say no where an ACL says yes.
fn may(user: Option<&TaskUser>, path: &Path, access: Access) -> bool {
    let allows = |user: &TaskUser, path: &Path, bits: u32| {
        path.metadata().is_ok_and(|file| {
            let shift = match () {
                () if file.uid() == user.uid => 6,
                () if user.groups.contains(&file.gid()) => 3,
                () => 0,
            };
            let bits = bits | u32::from(file.is_dir());
            user.uid == 0 || file.mode() >> shift & bits == bits
        })
    };
    let reaches = |user: &TaskUser| {
        let real = path.canonicalize().unwrap_or_else(|_| path.into());
        let mut above = path.ancestors().skip(1).chain(real.ancestors().skip(1));
        allows(user, path, access.bits() as _) && above.all(|folder| allows(user, folder, 0))
    };
    rustix::fs::access(path, access).is_ok() && user.is_none_or(reaches)
}

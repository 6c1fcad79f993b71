//! Whether this node's tasks would find what a client finds under the same names.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use mr_proto::{FileIdentity, Findings, ProbeRequest, TaskOwner, decode_path};
use mr_rpc::sharing::{home_of, identify, is_same};
use rustix::fs::{Access, AtFlags, CWD, Mode};
use rustix::io::Errno;

use crate::task_user::TaskUser;

pub fn probe(request: &ProbeRequest, user: Option<&TaskUser>) -> Findings {
    TaskUser::act(user, || look(request, user))
}

fn look(request: &ProbeRequest, user: Option<&TaskUser>) -> Findings {
    let reads = |theirs: &FileIdentity| {
        let path = decode_path(&theirs.path);
        identify(path).is_some_and(|ours| is_same(&ours, theirs)) && may(path, Access::READ_OK)
    };
    let home = (!request.output.is_empty()).then(|| home_of(decode_path(&request.output)));
    Findings {
        nodes: 1,
        reads_input: request.inputs.iter().map(reads).collect(),
        sees_marker: decode_path(&request.marker).exists(),
        output_home: home.and_then(identify),
        writes_output: home.is_some_and(|home| may(home, Access::READ_OK | Access::WRITE_OK)),
        failure: String::new(),
        owners: vec![TaskOwner {
            user: user.map_or_else(|| rustix::process::geteuid().as_raw(), |user| user.uid),
            group: user.zip(home.and_then(|home| home.metadata().ok())).map(|(user, home)| {
                if Mode::from_raw_mode(home.mode()).contains(Mode::SGID) { home.gid() } else { user.gid }
            }),
        }],
    }
}

/// A kernel before 5.8, or an old Docker's filter, cannot tell for the user of one thread. The job's tasks then find out.
fn may(path: &Path, access: Access) -> bool {
    let access = if path.is_dir() { access | Access::EXEC_OK } else { access };
    matches!(
        rustix::fs::accessat(CWD, path, access, AtFlags::EACCESS),
        Ok(()) | Err(Errno::NOSYS | Errno::PERM)
    )
}

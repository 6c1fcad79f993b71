//! Resolving a job's paths in the cluster's store.

use std::path::Path;

use mr_core::job::JobSpec;
use mr_core::location::Location;
use mr_proto::{self as wire, ProbeRequest, encode_path};
use mr_rpc::replies::on_thread;
use mr_storage::store;
use tonic::Status;

use crate::access::Permit;
use crate::rm::Rm;
use crate::sharing::ask_nodes;
use crate::uploads::make_upload_folder;

/// Gives the job the real paths for those in the store, and settles which output it may replace.
pub async fn resolve_paths(
    rm: &Rm,
    permit: &Permit,
    submission: &mut wire::Submission,
) -> Result<(), Status> {
    // One that cannot be read is refused later.
    let spec = submission.spec.clone().and_then(|spec| JobSpec::try_from(spec).ok());
    let Some(mut spec) = spec else { return Ok(()) };
    let is_used = store::is_used_by(&spec);
    for location in spec.inputs.iter().chain(&spec.output) {
        if let Location::Store(path) = location {
            permit.check_path(path)?;
        }
    }
    // A Java job's own code may open any path, so it gets the store if the nodes have it.
    if is_used || spec.java().is_some() {
        let (root, is_written) = (rm.user_store.clone(), matches!(spec.output, Some(Location::Store(_))));
        let shared = match &root.location {
            Location::File(folder) => {
                check_nodes_share(rm, folder, is_written, submission.is_restricted).await
            }
            _ => Ok(()),
        };
        if is_used || shared.is_ok() {
            shared?;
            let resolve = move || {
                if let Some(Location::Store(output)) = &spec.output {
                    make_upload_folder(&root, output)?;
                }
                root.resolve(&mut spec).map(|()| spec)
            };
            spec = on_thread(resolve).await?;
        }
    }
    mr_storage::replace_only_before(mr_os::process::now(), &mut spec.properties)
        .map_err(|error| Status::invalid_argument(error.to_string()))?;
    submission.spec = Some((&spec).into());
    Ok(())
}

/// Otherwise an output would land in some node's own folder of that name.
async fn check_nodes_share(
    rm: &Rm,
    folder: &Path,
    is_written: bool,
    needs_isolation: bool,
) -> Result<(), Status> {
    let home = folder.to_owned();
    let make =
        move || Ok(tempfile::Builder::new().prefix(".mr-probe-").rand_bytes(16).tempfile_in(home).ok());
    // A store that is read-only takes no output.
    let Some(marker) = on_thread(make).await? else { return Ok(()) };
    let path = encode_path(marker.path());
    let found = ask_nodes(
        rm,
        ProbeRequest { output: path.clone(), marker: path, inputs: Vec::new() },
        needs_isolation,
    )
    .await;
    if found.nodes == 0 || found.sees_marker && (found.writes_output || !is_written) {
        return Ok(());
    }
    Err(Status::failed_precondition(format!(
        "not every node's tasks can {} the cluster's store, {folder:?}\n\
         hint: start mr-rm with --store FOLDER, which every node mounts at the same path and the tasks may write, as after \
         `install -d -g GROUP -m 2770 FOLDER` with the group of mr-nm's --run-as user; or with --store s3://BUCKET/PREFIX",
        if found.sees_marker { "write in" } else { "see" }
    )))
}

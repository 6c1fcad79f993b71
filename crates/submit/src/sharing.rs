//! Finding out which of a job's local paths the nodes do not share.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use mr_core::client_view::SharedFolder;
use mr_core::job::JobSpec;
use mr_core::location::Location;
use mr_core::properties::UMASK;
use mr_os::modes;
use mr_proto::sharing_client::SharingClient;
use mr_proto::{FileIdentity, Findings, ProbeRequest, TaskOwner, decode_path, encode_path};
use mr_rpc::channel::Backoff;
use mr_rpc::sharing::{MAX_PROBED, home_of, identify};

use crate::cluster::Cluster;
use crate::observer::Observer;

/// The most folders that a job asks its AM to check.
const MAX_SHARED_FOLDERS: usize = 1000;
/// Nodes reconnect to a restarted RM sooner than this.
const NOTABLE_WAIT: Duration = Duration::from_secs(1);

/// What must travel through the store.
pub(crate) struct Unshared {
    /// One for each of the job's inputs.
    pub inputs: Vec<bool>,
    pub output: bool,
    /// The output will be where this process cannot look.
    pub is_output_elsewhere: bool,
    /// The permission bits of those who may read all the local inputs.
    pub readers: u32,
    /// The folders that the job's other paths rest on.
    pub shared: Vec<SharedFolder>,
}

/// What stands for one input.
#[derive(Default)]
struct Sample {
    /// One file for each folder, owner and mode, and each folder that gave none.
    probes: Vec<FileIdentity>,
    folders: Vec<FileIdentity>,
    /// The permission bits that any of its files denies.
    umask: u32,
}

impl Unshared {
    /// With `is_forced`, every local path counts as unshared. With `detach`, which must return, no node is waited for.
    pub async fn find(
        cluster: &Cluster,
        spec: &JobSpec,
        is_forced: bool,
        detach: bool,
        observer: &dyn Observer,
    ) -> Result<Self> {
        let samples = spec.inputs.iter().map(|input| Sample::of(input, spec)).collect::<Result<Vec<_>>>()?;
        let output = spec.output.as_ref().and_then(local);
        let mut found = Self {
            inputs: samples.iter().map(|sample| !sample.probes.is_empty()).collect(),
            output: output.is_some(),
            is_output_elsewhere: false,
            readers: samples.iter().fold(modes::OPEN, |readers, sample| readers & !sample.umask),
            shared: Vec::new(),
        };
        if is_forced {
            return Ok(found);
        }
        found.output = false;
        let all: Vec<_> = samples.iter().flat_map(|sample| sample.probes.clone()).collect();
        let (mut batches, mut reads, mut home) = (all.chunks(MAX_PROBED), Vec::new(), None);
        if let Some(output) = output {
            let (nodes, may_write) =
                ask(cluster, batches.next().unwrap_or_default(), Some(output), detach, observer).await?;
            let is_closed = !is_open_to_others(output, found.readers & !spec.properties.get(&UMASK));
            match place_output(&nodes, home_of(output), may_write) {
                _ if nodes.nodes == 0 => {
                    home = Some(home_of(output)).filter(|home| may_write && home.parent().is_some())
                }
                OutputWriter::Shared if is_closed && !nodes.owners.iter().all(lets_us_read) => {
                    found.output = true
                }
                OutputWriter::Shared => home = Some(home_of(output)),
                OutputWriter::Client => found.output = true,
                OutputWriter::Nodes => {
                    found.is_output_elsewhere = true;
                    observer.notice(&format!(
                        "the output {output:?} will be on the nodes, since this machine cannot see or write that place"
                    ));
                }
                OutputWriter::Nobody => bail!(
                    "cannot write the output {output:?} on this machine, and the nodes do not share that place or \
                     cannot write there\nhint: choose a folder that you can write, or -o cluster:///NAME for the store"
                ),
            }
            reads = nodes.reads_input;
        }
        for batch in batches {
            reads.extend(ask(cluster, batch, None, detach, observer).await?.0.reads_input);
        }
        let mut reads = reads.into_iter();
        found.inputs = samples
            .iter()
            .map(|sample| reads.by_ref().take(sample.probes.len()).filter(|read| !read).count() > 0)
            .collect();
        let shared = samples.into_iter().zip(&found.inputs).filter(|(_, is_unshared)| !**is_unshared);
        found.shared = pick_folders(
            home.and_then(identify).into_iter().chain(shared.flat_map(|(sample, _)| sample.folders)),
        );
        Ok(found)
    }
}

/// The first of each device come first, since a mount is what a node may lack.
fn pick_folders(folders: impl Iterator<Item = FileIdentity>) -> Vec<SharedFolder> {
    let mut devices = HashSet::new();
    let (first, others): (Vec<_>, Vec<_>) = folders.partition(|folder| devices.insert(folder.device));
    let shared =
        |folder: FileIdentity| SharedFolder { path: decode_path(&folder.path).into(), inode: folder.inode };
    first.into_iter().chain(others).take(MAX_SHARED_FOLDERS).map(shared).collect()
}

/// Whether any user may read an output that gets at most `allowed`, and what the one that it replaces has.
fn is_open_to_others(output: &Path, allowed: u32) -> bool {
    let old = std::fs::read_dir(output).into_iter().flatten().flatten().map(|entry| entry.path());
    let old = old.chain([output.into()]).filter_map(|path| path.metadata().ok());
    old.fold(allowed, |mode, old| mode & old.mode()) & 0o004 != 0
}

fn lets_us_read(owner: &TaskOwner) -> bool {
    let groups =
        rustix::process::getgroups().unwrap_or_default().into_iter().chain([rustix::process::getegid()]);
    [0, owner.user].contains(&rustix::process::geteuid().as_raw())
        || groups.map(|group| Some(group.as_raw())).any(|group| group == owner.group)
}

fn local(location: &Location) -> Option<&Path> {
    if let Location::File(path) = location { Some(path) } else { None }
}

impl Sample {
    /// Empty for an input that is not on this machine, which is left for the nodes.
    fn of(input: &Location, spec: &JobSpec) -> Result<Self> {
        let Some(pattern) = local(input) else { return Ok(Self::default()) };
        let first_match = || {
            let matches = mr_storage::glob(&mr_storage::Local, pattern, "")?;
            anyhow::Ok(Vec::from_iter(matches.iter().find_map(|entry| identify(&entry.path))))
        };
        let listing = mr_storage::list(std::slice::from_ref(input), spec.output.as_ref(), &spec.properties);
        let Ok(listing) = listing else {
            // The nodes may read what this user may not. If they share it and cannot, the job says why.
            return Ok(Self { probes: first_match().unwrap_or_default(), ..Self::default() });
        };
        let mut sample = Self { umask: !listing.readers, ..Self::default() };
        let (mut kinds, mut folders) = (HashSet::new(), HashSet::new());
        for path in listing.files.iter().filter_map(|file| local(&file.location)) {
            let file = path.metadata().with_context(|| format!("cannot read the input {path:?}"))?;
            if kinds.insert((path.parent(), file.dev(), file.uid(), file.gid(), file.mode())) {
                sample.probes.extend(identify(path));
            }
            // A file of another device is a mount, or a link, of its own.
            if folders.insert(path.parent()) {
                let folder = path.parent().and_then(identify);
                sample.folders.extend(folder.filter(|folder| folder.device == file.dev()));
            }
        }
        let empty =
            listing.folders.iter().filter_map(local).filter(|folder| !folders.contains(&Some(*folder)));
        for folder in empty.filter_map(identify) {
            sample.folders.push(folder.clone());
            sample.probes.push(folder);
        }
        if sample.probes.is_empty() {
            sample.probes = first_match()?;
        }
        Ok(sample)
    }
}

/// Waits until a node answers, or with `gives_up` only for a moment: then the job's AM checks that its paths
/// are shared. Also tells whether this process may write where the output goes.
async fn ask(
    cluster: &Cluster,
    inputs: &[FileIdentity],
    output: Option<&Path>,
    gives_up: bool,
    observer: &dyn Observer,
) -> Result<(Findings, bool)> {
    let probe = async || {
        let mut builder = tempfile::Builder::new();
        builder.prefix(".mr-probe-").rand_bytes(16);
        let marker = output.and_then(|output| builder.tempfile_in(home_of(output)).ok());
        let request = ProbeRequest {
            inputs: inputs.into(),
            output: output.map(encode_path).unwrap_or_default(),
            marker: marker.as_ref().map(|marker| encode_path(marker.path())).unwrap_or_default(),
        };
        let answer = mr_rpc::client!(SharingClient, cluster.connection.clone()).probe(request).await?;
        Ok(answer.map(|found| (found, marker.is_some())))
    };
    let (mut silent_since, mut backoff) = (Some(Instant::now()), Backoff::default());
    loop {
        let (found, may_write) = cluster.retry(Some(observer), &probe).await?;
        if found.nodes > 0 {
            return Ok((found, may_write));
        }
        if silent_since.take_if(|since| since.elapsed() > NOTABLE_WAIT).is_some() {
            if gives_up {
                return Ok((Findings { reads_input: vec![true; inputs.len()], ..found }, may_write));
            }
            let cause = match found.failure.as_str() {
                "" => "none is up".into(),
                failure => format!("the RM cannot reach {failure}"),
            };
            observer
                .notice(&format!("waiting for a node, to ask whether it shares the job's paths: {cause}"));
        }
        backoff.wait().await;
    }
}

/// Who can put an output in its place.
#[derive(Debug, PartialEq, Eq)]
enum OutputWriter {
    Shared,
    Client,
    Nodes,
    Nobody,
}

/// `home` is the output's nearest ancestor on this machine.
fn place_output(found: &Findings, home: &Path, may_write: bool) -> OutputWriter {
    let theirs =
        found.output_home.as_ref().filter(|_| found.writes_output).map(|home| decode_path(&home.path));
    match theirs {
        // They have a folder of the path in common that this machine does not have.
        Some(theirs) if !home.starts_with(theirs) => OutputWriter::Nodes,
        _ if found.sees_marker && found.writes_output => OutputWriter::Shared,
        _ if may_write => OutputWriter::Client,
        Some(theirs) if theirs == home => OutputWriter::Nodes,
        _ => OutputWriter::Nobody,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_output_is_left_to_the_nodes_only_where_they_share_its_place() {
        for (theirs, sees_marker, writes_output, may_write, expected) in [
            (Some("/a"), true, true, true, OutputWriter::Shared),
            (Some("/a"), true, false, true, OutputWriter::Client),
            (Some("/a"), false, true, true, OutputWriter::Client),
            (Some("/"), false, true, true, OutputWriter::Client),
            (None, false, true, true, OutputWriter::Client),
            (Some("/a/data"), false, true, true, OutputWriter::Nodes),
            (Some("/a"), false, true, false, OutputWriter::Nodes),
            (Some("/a"), false, false, false, OutputWriter::Nobody),
            (Some("/"), false, true, false, OutputWriter::Nobody),
            (None, false, true, false, OutputWriter::Nobody),
        ] {
            let output_home =
                theirs.map(|path| FileIdentity { path: path.into(), ..FileIdentity::default() });
            let found = Findings { output_home, sees_marker, writes_output, ..Findings::default() };
            assert_eq!(place_output(&found, "/a".as_ref(), may_write), expected, "{found:?} {may_write}");
        }
    }
}

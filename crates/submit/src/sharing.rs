//! Finding out which of a job's local paths the nodes do not share.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use mr_core::job::JobSpec;
use mr_core::location::Location;
use mr_core::properties::Properties;
use mr_proto::sharing_client::SharingClient;
use mr_proto::{FileIdentity, Findings, ProbeRequest};
use mr_rpc::channel::Backoff;
use mr_rpc::sharing::{MAX_PROBED, decode_path, encode_path, home_of, identify};

use crate::cluster::Cluster;
use crate::runner::Printer;

/// How many of an input's files stand for it.
const SAMPLE_FILES: usize = 8;
/// Nodes reconnect to a restarted RM sooner than this.
const NOTABLE_WAIT: Duration = Duration::from_secs(1);

/// What must travel through the store.
pub(crate) struct Unshared {
    /// One for each of the job's inputs.
    pub inputs: Vec<bool>,
    pub output: bool,
}

impl Unshared {
    /// With `is_forced`, every local path counts as unshared. With `detach`, which must return, no node is waited for.
    pub async fn find(
        cluster: &Cluster,
        spec: &JobSpec,
        is_forced: bool,
        detach: bool,
        printer: &dyn Printer,
    ) -> Result<Self> {
        let samples: Vec<_> = spec.inputs.iter().map(|input| sample(input, &spec.properties)).collect();
        let output = spec.output.as_ref().and_then(local);
        if is_forced {
            let inputs = samples.iter().map(|sample| !sample.is_empty()).collect();
            return Ok(Self { inputs, output: output.is_some() });
        }
        let (all, mut reads, mut is_fetched) = (samples.concat(), Vec::new(), false);
        let mut batches = all.chunks(MAX_PROBED);
        if let Some(output) = output {
            let asked = ask(cluster, batches.next().unwrap_or_default(), Some(output), detach, printer);
            let Some((found, may_write)) = asked.await? else { return Ok(Self::none(spec, printer)) };
            match place_output(&found, home_of(output), may_write) {
                Writer::Shared => {}
                Writer::Client => is_fetched = true,
                Writer::Nodes => printer.notice(&format!(
                    "the output {output:?} will be on the nodes, since this machine cannot see or write that place"
                )),
                Writer::Nobody => bail!(
                    "cannot write the output {output:?} on this machine, and the nodes do not share that place or \
                     cannot write there\nhint: choose a folder that you can write, or -o cluster:///NAME for the store"
                ),
            }
            reads = found.reads_input;
        }
        for batch in batches {
            let Some((found, _)) = ask(cluster, batch, None, detach, printer).await? else {
                return Ok(Self::none(spec, printer));
            };
            reads.extend(found.reads_input);
        }
        let mut reads = reads.into_iter();
        let is_unshared =
            |sample: &Vec<_>| reads.by_ref().take(sample.len()).filter(|read| *read).count() < sample.len();
        Ok(Self { inputs: samples.iter().map(is_unshared).collect(), output: is_fetched })
    }

    fn none(spec: &JobSpec, printer: &dyn Printer) -> Self {
        printer.notice(
            "warning: no node answers, so nothing is copied: the job will read and write its paths on the nodes",
        );
        Self { inputs: vec![false; spec.inputs.len()], output: false }
    }
}

fn local(location: &Location) -> Option<&Path> {
    if let Location::File(path) = location { Some(path) } else { None }
}

/// Empty for an input that is not on this machine, which is left for the nodes.
fn sample(input: &Location, settings: &Properties) -> Vec<FileIdentity> {
    let Some(pattern) = local(input) else { return Vec::new() };
    let files = mr_storage::list(std::slice::from_ref(input), settings).unwrap_or_default().files;
    if files.is_empty() {
        let matches = mr_storage::expand(pattern).unwrap_or_default();
        return matches.iter().filter_map(|path| identify(path)).take(1).collect();
    }
    let spread = files.iter().step_by(files.len().div_ceil(SAMPLE_FILES));
    spread.filter_map(|file| identify(local(&file.location)?)).collect()
}

/// Waits until a node answers, or with `gives_up` only for a moment. Also tells whether this process may write where the output goes.
async fn ask(
    cluster: &Cluster,
    inputs: &[FileIdentity],
    output: Option<&Path>,
    gives_up: bool,
    printer: &dyn Printer,
) -> Result<Option<(Findings, bool)>> {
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
        let (found, may_write) = cluster.insist(Some(printer), &probe).await?;
        if found.nodes > 0 {
            return Ok(Some((found, may_write)));
        }
        if silent_since.take_if(|since| since.elapsed() > NOTABLE_WAIT).is_some() {
            if gives_up {
                return Ok(None);
            }
            let cause = match found.failure.as_str() {
                "" => "none is up".into(),
                failure => format!("the RM cannot reach {failure}"),
            };
            printer.notice(&format!("waiting for a node, to ask whether it shares the job's paths: {cause}"));
        }
        backoff.wait().await;
    }
}

/// Who can put an output in its place.
#[derive(Debug, PartialEq, Eq)]
enum Writer {
    Shared,
    Client,
    Nodes,
    Nobody,
}

/// `home` is the output's nearest ancestor on this machine.
fn place_output(found: &Findings, home: &Path, may_write: bool) -> Writer {
    let theirs =
        found.output_home.as_ref().filter(|_| found.writes_output).map(|home| decode_path(&home.path));
    match theirs {
        // They have a folder of the path in common that this machine does not have.
        Some(theirs) if !home.starts_with(theirs) => Writer::Nodes,
        _ if found.sees_marker && found.writes_output => Writer::Shared,
        _ if may_write => Writer::Client,
        Some(theirs) if theirs == home => Writer::Nodes,
        _ => Writer::Nobody,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_output_is_left_to_the_nodes_only_where_they_share_its_place() {
        for (theirs, sees_marker, writes_output, may_write, expected) in [
            (Some("/a"), true, true, true, Writer::Shared),
            (Some("/a"), true, false, true, Writer::Client),
            (Some("/a"), false, true, true, Writer::Client),
            (Some("/"), false, true, true, Writer::Client),
            (None, false, true, true, Writer::Client),
            (Some("/a/data"), false, true, true, Writer::Nodes),
            (Some("/a"), false, true, false, Writer::Nodes),
            (Some("/a"), false, false, false, Writer::Nobody),
            (Some("/"), false, true, false, Writer::Nobody),
            (None, false, true, false, Writer::Nobody),
        ] {
            let output_home =
                theirs.map(|path| FileIdentity { path: path.into(), ..FileIdentity::default() });
            let found = Findings { output_home, sees_marker, writes_output, ..Findings::default() };
            assert_eq!(place_output(&found, "/a".as_ref(), may_write), expected, "{found:?} {may_write}");
        }
    }
}

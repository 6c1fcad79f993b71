//! Questions to the NameNode that `hdfs-native` has no public call for. The messages have only the fields that we read.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::{StreamExt, TryStreamExt, stream};
use hadoop_native::config::Configuration;
use hadoop_native::rpc::{RpcConnection, RpcConnectionSettings};
use hadoop_native::security::KerberosServerPrincipal;
use hdfs_native::HdfsError;
use mr_os::files::Space;
use prost::Message;

use super::name_node::{NO_SITE_FILES, NameNode};
use crate::file_system::Block;
use crate::runtime::{RUNTIME, block_on};

const CALLS_AT_ONCE: usize = 32;
/// A job does better to start with no locality than to wait longer.
const TIME_LIMIT: Duration = Duration::from_secs(30);
const SAFE_MODE_GET: i32 = 3;

#[derive(Message)]
struct BlocksRequest {
    #[prost(string, required, tag = 1)]
    path: String,
    #[prost(uint64, required, tag = 2)]
    offset: u64,
    #[prost(uint64, required, tag = 3)]
    len: u64,
}

#[derive(Message)]
struct BlocksAnswer {
    #[prost(message, optional, tag = 1)]
    file: Option<LocatedFile>,
}

#[derive(Message)]
struct LocatedFile {
    #[prost(message, repeated, tag = 2)]
    blocks: Vec<LocatedBlock>,
}

#[derive(Message)]
struct LocatedBlock {
    #[prost(uint64, tag = 2)]
    offset: u64,
    #[prost(message, repeated, tag = 3)]
    replicas: Vec<DataNode>,
}

#[derive(Message)]
struct DataNode {
    #[prost(message, required, tag = 1)]
    id: DataNodeId,
    #[prost(string, tag = 8)]
    rack: String,
}

#[derive(Message)]
struct DataNodeId {
    #[prost(string, tag = 1)]
    ip: String,
    #[prost(string, tag = 2)]
    host: String,
}

#[derive(Message)]
struct SafeModeRequest {
    #[prost(int32, required, tag = 1)]
    action: i32,
    /// A standby then refuses.
    #[prost(bool, tag = 2)]
    needs_active: bool,
}

#[derive(Message)]
struct YesOrNo {
    #[prost(bool, tag = 1)]
    is_yes: bool,
}

#[derive(Message)]
struct PathRequest {
    #[prost(string, required, tag = 1)]
    path: String,
}

#[derive(Message)]
struct SpaceAnswer {
    #[prost(uint64, tag = 2)]
    used: u64,
    #[prost(uint64, tag = 3)]
    free: u64,
}

pub(super) fn blocks_of(node: &NameNode, paths: Vec<String>) -> Result<Vec<Vec<Block>>> {
    let requests =
        Vec::from_iter(paths.into_iter().map(|path| BlocksRequest { path, offset: 0, len: i64::MAX as u64 }));
    let block = |LocatedBlock { offset, replicas }| {
        let places = replicas
            .into_iter()
            .flat_map(|DataNode { id, rack }| [id.ip, id.host.to_ascii_lowercase(), rack]);
        Block { offset, places: places.filter(|place| !place.is_empty()).collect() }
    };
    let answers: Vec<BlocksAnswer> = ask(node, "getBlockLocations", &requests)?;
    Ok(answers
        .into_iter()
        .map(|answer| answer.file.unwrap_or_default().blocks.into_iter().map(block).collect())
        .collect())
}

pub(super) fn is_in_safe_mode(node: &NameNode) -> Result<bool> {
    let answers: Vec<YesOrNo> =
        ask(node, "setSafeMode", &[SafeModeRequest { action: SAFE_MODE_GET, needs_active: true }])?;
    Ok(answers.iter().any(|answer| answer.is_yes))
}

pub(super) fn is_closed(node: &NameNode, path: &str) -> Result<bool> {
    let answers: Vec<YesOrNo> = ask(node, "isFileClosed", &[PathRequest { path: path.into() }])?;
    Ok(answers.iter().any(|answer| answer.is_yes))
}

pub(super) fn space(node: &NameNode) -> Result<Option<Space>> {
    Ok(ask(node, "getFsStats", &[()])?.pop().map(|SpaceAnswer { used, free }| Space { used, free }))
}

/// Of the first NameNode that answers.
fn ask<A: Message + Default>(node: &NameNode, method: &str, requests: &[impl Message]) -> Result<Vec<A>> {
    let config =
        Configuration::new(Some(NO_SITE_FILES.into()), Some(node.config.clone().into_iter().collect()))?;
    let ask_one = async |address: &str| {
        let settings = RpcConnectionSettings {
            protocol: "org.apache.hadoop.hdfs.protocol.ClientProtocol",
            token_kind: "HDFS_DELEGATION_TOKEN",
            token_service: &format!("ha-hdfs:{}", node.service),
            token_service_aliases: &[config.token_service(address)],
            effective_user: node.user.clone(),
            server_principal: Some(match config.get("dfs.namenode.kerberos.principal") {
                Some(principal) => KerberosServerPrincipal::Configured(principal.into()),
                None => KerberosServerPrincipal::Pattern(
                    config.get("dfs.namenode.kerberos.principal.pattern").unwrap_or("*").into(),
                ),
            }),
            auth: None,
            token: None,
        };
        let connection =
            RpcConnection::<()>::connect(address, settings, None, &config, RUNTIME.handle()).await?;
        let calls = stream::iter(requests).map(async |request| {
            let answer = connection.call(method, &request.encode_length_delimited_to_vec()).await;
            Ok::<_, HdfsError>(A::decode_length_delimited(answer.map_err(|error| error.into_error())?)?)
        });
        calls.buffered(CALLS_AT_ONCE).try_collect().await
    };
    let ask_all = async {
        let mut failure = anyhow!("there is no NameNode");
        for address in &node.addresses {
            match ask_one(address).await {
                Ok(answers) => return Ok(answers),
                Err(error) => failure = node.explain(&error),
            }
        }
        Err(failure)
    };
    block_on(async { tokio::time::timeout(TIME_LIMIT, ask_all).await }).context("the NameNode is too slow")?
}

//! All that the leader serves over gRPC.

use mr_proto::jobs_server::JobsServer;
use mr_proto::masters_server::MastersServer;
use mr_proto::nodes_server::NodesServer;
use mr_proto::sharing_server::SharingServer;
use mr_proto::store_server::StoreServer;
use mr_proto::tokens_server::TokensServer;
use mr_rpc::{server, service};
use tonic::service::Routes;

use crate::rm::Rm;
use crate::{access, jobs, masters, nodes, sharing, user_store};

pub fn routes(rm: &Rm) -> anyhow::Result<Routes> {
    let routes = server::standard_routes(Ok)?
        .add_service(service!(JobsServer, jobs::JobsService(rm.clone())))
        .add_service(service!(TokensServer, access::tokens::TokensService(rm.clone())))
        .add_service(service!(NodesServer, nodes::NodesService(rm.clone())))
        .add_service(service!(MastersServer, masters::MastersService(rm.clone())))
        .add_service(service!(SharingServer, sharing::SharingService(rm.clone())))
        .add_service(service!(StoreServer, user_store::StoreService::new(rm.user_store.clone())));
    Ok(access::grpc::guarded(routes, rm))
}

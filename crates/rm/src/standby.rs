//! What an RM serves while it does not lead: its health, and word of where to turn.

use anyhow::Result;
use axum::Router;
use axum::http::Uri;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use mr_http::Refusal;
use mr_rpc::address::is_loopback;
use mr_rpc::channel::standby;
use mr_rpc::server;
use tokio::sync::watch;
use tonic::Status;
use tonic::service::Routes;

use crate::postgres::election::{Contact, News};

const METRICS: &str = "# TYPE mr_rm_leader gauge\nmr_rm_leader 0\n";

fn describe(news: &News) -> String {
    match news {
        News::Leader(leader) => format!("this RM is a standby, and the one on {} has the lead", leader.host),
        News::NoLeader => "this RM is a standby, and no RM leads yet".into(),
        News::NoDatabase(cause) => format!("this RM cannot reach its database ({cause})"),
    }
}

pub fn grpc_routes(news: watch::Receiver<News>) -> Result<Routes> {
    let refusal = move || standby(&describe(&news.borrow()));
    let for_reflection = refusal.clone();
    let routes = server::standard_routes(move |_| Err(for_reflection()))?.into_axum_router();
    Ok(routes.fallback(async move || refusal().into_http::<axum::body::Body>()).into())
}

pub fn web_routes(news: watch::Receiver<News>, own: Contact) -> Router {
    let answer = async move |uri: Uri| point_to_leader(&news.borrow(), &own, &uri);
    // Were Prometheus sent on to the leader, it would count everything twice.
    Router::new().route("/metrics", get(METRICS)).fallback(answer)
}

fn point_to_leader(news: &News, own: &Contact, uri: &Uri) -> Response {
    let leads_elsewhere = |leader: &Contact| {
        let is_local = leader.url.split_once("://").is_some_and(|(_, address)| is_loopback(address));
        leader.url != own.url && (!is_local || leader.host == own.host)
    };
    match news {
        News::Leader(leader) if leads_elsewhere(leader) => Redirect::temporary(&format!(
            "{}{}",
            leader.url,
            uri.path_and_query().map_or("/", |path| path.as_str())
        ))
        .into_response(),
        _ => Refusal::from(Status::unavailable(format!(
            "{}\nhint: `mr-client ui`, with all RMs in --rm, leads to the right one",
            describe(news)
        )))
        .into_response(),
    }
}

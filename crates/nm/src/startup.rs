//! What the node needs before it can register, and waits for, since daemons start in any order.

use std::env;
use std::net::SocketAddr;

use anyhow::{Result, anyhow};
use mr_core::container_env::TOKEN_VARIABLE;
use mr_core::ids::NodeId;
use mr_core::text::one_line;
use mr_http::Listener;
use mr_rpc::address::{local_ip_towards_any, with_port};
use mr_rpc::channel::Backoff;
use mr_rpc::server;
use mr_rpc::token::Token;
use tokio::net::TcpListener;
use tracing::info;

use crate::settings::{Flags, HTTP_PORT, Settings};

/// Opens the node's ports. The first gives the node its id.
pub async fn listen(settings: &Settings) -> Result<(TcpListener, NodeId, Listener)> {
    let Flags { listen, advertise, http, .. } = &settings.flags;
    let own_ip = || wait_for("the RM", async || local_ip_towards_any(&settings.rm).await);
    let address = match &listen.host {
        Some(host) => format!("{host}:{}", listen.port),
        None => SocketAddr::new(own_ip().await, listen.port).to_string(),
    };
    let (listener, bound) = server::listen(&address).await.map_err(|error| {
        anyhow!(
            "cannot listen on {address}: {error}\n\
             hint: pass --listen with an address of this machine and a free port; `--listen :0` picks both"
        )
    })?;
    let advertised = match advertise {
        Some(host) => with_port(host, bound.port())?,
        None if bound.ip().is_unspecified() => SocketAddr::new(own_ip().await, bound.port()).to_string(),
        None => bound.to_string(),
    };
    mr_rpc::tls::check_own_certificate(&advertised)?;
    let usual_port = if listen.port == 0 { 0 } else { HTTP_PORT };
    let http = Listener::bind(http.as_deref(), bound, usual_port).await?;
    info!(address = %bound, http = %http.address, "listening");
    Ok((listener, NodeId::new(&advertised), http))
}

/// Waits for a file that the RM may yet write. A token that was handed over is judged at once.
pub async fn find_token(settings: &Settings) -> Result<Token> {
    let file = settings.flags.common.token_file.as_deref();
    let is_handed_over = match file {
        Some(file) => file.try_exists().unwrap_or(true),
        None => env::var_os(TOKEN_VARIABLE).is_some_and(|token| !token.is_empty()),
    };
    let find = || Token::find(file, &settings.rm);
    if is_handed_over { find() } else { Ok(wait_for("the cluster token", async || find()).await) }
}

/// Tries until it works, and logs only the first failure.
async fn wait_for<T>(what: &str, attempt: impl AsyncFn() -> Result<T>) -> T {
    let (mut backoff, mut has_logged) = (Backoff::default(), false);
    loop {
        match attempt().await {
            Ok(found) => return found,
            Err(_) if has_logged => {}
            Err(error) => {
                info!(reason = %one_line(&format!("{error:#}").replace('\n', "; ")), "waiting for {what}");
            }
        }
        has_logged = true;
        backoff.wait().await;
    }
}

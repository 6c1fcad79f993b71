//! `HOST:PORT` as users type it.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result, ensure};
use tokio::net::{UdpSocket, lookup_host};
use tonic::codegen::http::uri::Authority;

pub const RM_PORT: u16 = 8032;

/// Checks an address, and adds `default_port` if it has none.
pub fn with_port(typed: &str, default_port: u16) -> Result<String> {
    let typed = typed.trim();
    if let Ok(ip) = typed.parse::<IpAddr>() {
        return Ok(SocketAddr::new(ip, default_port).to_string());
    }
    let invalid = || {
        format!(
            "{typed:?} is not an address\nhint: write HOST or HOST:PORT, such as localhost:{default_port}"
        )
    };
    let authority: Authority = typed.parse().ok().with_context(invalid)?;
    if authority.host() == typed {
        return Ok(format!("{typed}:{default_port}"));
    }
    ensure!(
        authority.port_u16().is_some() && !authority.host().is_empty() && !typed.contains('@'),
        invalid()
    );
    Ok(typed.into())
}

/// Judged by its spelling alone, so that no name server has a say in where a token goes.
pub fn is_loopback(address: &str) -> bool {
    address.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_loopback())
        || address.rsplit_once(':').is_some_and(|(host, _)| host.eq_ignore_ascii_case("localhost"))
}

/// The address of this machine from which it reaches `peer`. No packet is sent to find out.
pub async fn local_ip_towards(peer: &str) -> Result<IpAddr> {
    let candidates = lookup_host(peer).await.with_context(|| format!("cannot resolve {peer}"))?;
    let remote =
        candidates.min_by_key(SocketAddr::is_ipv6).with_context(|| format!("{peer} has no address"))?;
    let socket = UdpSocket::bind(if remote.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).await?;
    socket.connect(remote).await.with_context(|| format!("there is no route to {peer}"))?;
    Ok(socket.local_addr()?.ip())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_port_has_a_default() {
        for (typed, full) in
            [("rm", "rm:8032"), (" rm:1 ", "rm:1"), ("::1", "[::1]:8032"), ("[::1]", "[::1]:8032")]
        {
            assert_eq!(with_port(typed, RM_PORT).unwrap(), full);
        }
    }

    #[test]
    fn what_is_no_address_is_refused() {
        for typed in ["", "http://rm:8032", "rm:99999", "rm:", ":8032", "a b", "user@rm:1"] {
            assert!(with_port(typed, RM_PORT).is_err(), "{typed}");
        }
    }

    #[test]
    fn loopback_is_told_by_spelling() {
        assert!(["localhost:1", "127.0.0.2:1", "[::1]:1"].into_iter().all(is_loopback));
        assert!(!["localhost.example:1", "rm:1"].into_iter().any(is_loopback));
    }
}

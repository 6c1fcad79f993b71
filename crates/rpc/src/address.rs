//! `HOST:PORT` as users type it.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result, ensure};
use tokio::net::{UdpSocket, lookup_host};
use tonic::codegen::http::uri::Authority;

pub const RM_PORT: u16 = 8032;
const MAX_RMS: usize = 9;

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

/// Checks the address of an RM, or those of several with commas between them.
pub fn rm_list(typed: &str) -> Result<String> {
    let all = typed
        .trim()
        .trim_end_matches(',')
        .split(',')
        .map(|one| with_port(one, RM_PORT))
        .collect::<Result<Vec<_>>>()?;
    ensure!(all.len() <= MAX_RMS, "over {MAX_RMS} RMs are named\nhint: two or three are enough");
    Ok(all.join(","))
}

/// Judged by its spelling alone, so that no name server has a say in where a token goes. Of a list, all must be.
pub fn is_loopback(addresses: &str) -> bool {
    addresses.split(',').all(|address| {
        address.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_loopback())
            || address.rsplit_once(':').is_some_and(|(host, _)| host.eq_ignore_ascii_case("localhost"))
    })
}

/// As `local_ip_towards`, for any RM of the list to which there is a way.
pub async fn local_ip_towards_any(rms: &str) -> Result<IpAddr> {
    Ok(futures_util::future::select_ok(rms.split(',').map(|rm| Box::pin(local_ip_towards(rm)))).await?.0)
}

/// The address of this machine from which it reaches `peer`. No packet is sent to find out.
async fn local_ip_towards(peer: &str) -> Result<IpAddr> {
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
        assert_eq!(rm_list("a, ::1,b:2,").unwrap(), "a:8032,[::1]:8032,b:2");
        assert!(!["localhost.example:1", "rm:1", "localhost:1,rm:1"].into_iter().any(is_loopback));
    }
}

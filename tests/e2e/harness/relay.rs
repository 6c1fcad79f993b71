//! A link that delays, throttles and drops, and keeps all that it carries.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

#[derive(Default)]
pub struct Link {
    /// In each direction of each connection. 0 is no limit.
    pub bytes_a_second: u32,
    /// Before each burst.
    pub delay: Duration,
    /// While it is down, each connection is dropped as soon as it has something to carry.
    pub is_down: bool,
    /// It goes down when it is first to carry this.
    pub fails_at: Option<&'static str>,
    pub dropped: u32,
    pub record: Vec<u8>,
}

pub struct Relay {
    pub port: u16,
    link: Arc<Mutex<Link>>,
}

impl Relay {
    pub fn before(target: &str, link: Link) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), link: Arc::new(link.into()) };
        let (link, target) = (relay.link.clone(), target.to_owned());
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(&target) else { continue };
                for (from, to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                    let link = link.clone();
                    thread::spawn(move || carry(from, to, &link));
                }
            }
        });
        relay
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn link(&self) -> MutexGuard<'_, Link> {
        self.link.lock().unwrap()
    }

    pub fn saw(&self, text: &str) -> bool {
        holds(&self.link().record, text)
    }
}

fn holds(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}

fn carry(mut from: TcpStream, mut to: TcpStream, link: &Mutex<Link>) {
    let (mut buffer, _) = ([0; 8192], to.set_nodelay(true));
    while let Ok(len @ 1..) = from.read(&mut buffer) {
        let mut link = link.lock().unwrap();
        link.is_down |= link.fails_at.take_if(|text| holds(&buffer[..len], text)).is_some();
        if link.is_down {
            link.dropped += 1;
            let _ = [from, to].map(|end| end.shutdown(Shutdown::Both));
            return;
        }
        link.record.extend(&buffer[..len]);
        let delay = if len < buffer.len() { link.delay } else { Duration::ZERO };
        let pause =
            delay + Duration::from_secs(len as u64).checked_div(link.bytes_a_second).unwrap_or_default();
        drop(link);
        thread::sleep(pause);
        if to.write_all(&buffer[..len]).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Write);
}

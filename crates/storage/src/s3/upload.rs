//! Sending one file as the parts of a multipart upload, which its owner then completes or aborts.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use anyhow::{Result, ensure};
use mr_core::properties::S3_PART_SIZE;
use mr_core::text;
use tokio::task::JoinHandle;

use super::client::Client;
use super::requests::Multipart;
use crate::runtime::{RUNTIME, block_on};

const MAX_PARTS: usize = 10_000;
const SMALL_PARTS: usize = 4000;
const PARTS_IN_FLIGHT: usize = 2;

/// The size of the part with this number, from 1. Cloudflare's R2 demands parts of one size, so they grow only
/// late, in a file that could otherwise outgrow S3's number of parts.
fn part_bytes(configured: usize, number: usize) -> usize {
    if number <= SMALL_PARTS { configured } else { (4 * configured).min(5 << 30) }
}

fn max_file_bytes(configured: usize) -> u64 {
    (1..=MAX_PARTS).map(|number| part_bytes(configured, number) as u64).sum()
}

pub(super) struct Upload {
    client: Arc<Client>,
    pub multipart: Multipart,
    filling: Vec<u8>,
    in_flight: VecDeque<JoinHandle<Result<String>>>,
}

impl Upload {
    pub fn start(client: &Arc<Client>, key: &str, stamp: &str) -> Result<Self> {
        let multipart = block_on(client.start_upload(key, stamp))?;
        Ok(Self { client: client.clone(), multipart, filling: Vec::new(), in_flight: VecDeque::new() })
    }

    pub fn append(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let room = part_bytes(self.client.access.part_bytes, self.parts_sent() + 1) - self.filling.len();
            let (now, later) = bytes.split_at(bytes.len().min(room));
            self.filling.reserve_exact(room);
            self.filling.extend_from_slice(now);
            if now.len() == room {
                self.send()?;
            }
            bytes = later;
        }
        Ok(())
    }

    /// Returns once S3 has every part.
    pub fn flush(&mut self) -> Result<()> {
        // An upload needs a part, if only an empty one.
        if !self.filling.is_empty() || self.parts_sent() == 0 {
            self.send()?;
        }
        self.wait_until_at_most(0)
    }

    fn parts_sent(&self) -> usize {
        self.multipart.parts.len() + self.in_flight.len()
    }

    fn send(&mut self) -> Result<()> {
        let number = self.parts_sent() + 1;
        ensure!(
            number <= MAX_PARTS,
            "one file on S3 can hold at most {}\nhint: use more reducers, or raise {}",
            text::bytes(max_file_bytes(self.client.access.part_bytes)),
            S3_PART_SIZE.key()
        );
        self.wait_until_at_most(PARTS_IN_FLIGHT - 1)?;
        let (client, bytes) = (self.client.clone(), mem::take(&mut self.filling));
        let (key, id) = (self.multipart.key.clone(), self.multipart.id.clone());
        self.in_flight
            .push_back(RUNTIME.spawn(async move { client.put_part(&key, &id, number, bytes.into()).await }));
        Ok(())
    }

    fn wait_until_at_most(&mut self, in_flight: usize) -> Result<()> {
        for part in self.in_flight.drain(..self.in_flight.len().saturating_sub(in_flight)) {
            self.multipart.parts.push(block_on(part)??);
        }
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.in_flight.iter().for_each(JoinHandle::abort);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_are_of_one_size_up_to_62_gib_and_a_file_may_hold_437() {
        let default = mr_core::properties::Properties::default().get(&S3_PART_SIZE) as usize;
        let even = (1..).take_while(|number| part_bytes(default, *number) == default).count();
        assert_eq!(((even * default) >> 30, max_file_bytes(default) >> 30), (62, 437));
        assert_eq!(part_bytes(5 << 30, MAX_PARTS), 5 << 30);
    }
}

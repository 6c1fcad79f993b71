//! A task's input, a batch at a time, as its worker asks for it.

use anyhow::Result;
use mr_core::location::Location;
use rmp::encode::{write_array_len, write_bin, write_uint};

use super::keys::group_of;
use super::messages::Command;
use crate::{Groups, Input};

const BATCH_BYTES: usize = 128 << 10;

type SendFrame<'s> = &'s mut dyn FnMut(Command, &[u8]) -> Result<()>;

pub(super) enum Feed<'f, 'a> {
    Map(MapFeed<'f, 'a>),
    Reduce(ReduceFeed<'f, 'a>),
}

impl Feed<'_, '_> {
    /// Sends a batch, or the end.
    pub fn next(&mut self, send: SendFrame) -> Result<()> {
        match self {
            Self::Map(feed) => feed.next(send),
            Self::Reduce(feed) => feed.next(send),
        }
    }
}

pub(super) struct MapFeed<'i, 'a> {
    pub input: &'i mut Input<'a>,
    file: Option<Location>,
    has_batch: bool,
}

impl<'i, 'a> MapFeed<'i, 'a> {
    pub fn new(input: &'i mut Input<'a>) -> Self {
        Self { input, file: None, has_batch: false }
    }

    fn next(&mut self, send: SendFrame) -> Result<()> {
        self.has_batch = self.input.advance(true)?;
        if !self.has_batch {
            return send(Command::End, &[]);
        }
        if self.file != self.input.file() {
            self.file = self.input.file();
            send(Command::File, self.file.as_ref().map(Location::to_text).unwrap_or_default().as_bytes())?;
        }
        let Some(mut rows) = self.input.rows() else { return send(Command::Lines, self.input.block().bytes) };
        let (mut bytes, numbers) = (Vec::with_capacity(BATCH_BYTES), self.input.block().numbers);
        write_array_len(&mut bytes, (numbers.end - numbers.start) as u32)?;
        rows.try_for_each(|(_, row)| row.write_msgpack(&mut bytes))?;
        send(Command::Rows, &bytes)
    }

    /// In the split, of the record at this place in the latest batch.
    pub fn number_of(&self, index: u64) -> Option<u64> {
        self.has_batch.then(|| self.input.block().numbers.nth(index as usize)).flatten()
    }
}

pub(super) struct ReduceFeed<'g, 'a> {
    groups: &'g mut Groups<'a>,
    /// Of the latest value. None before the first.
    key: Option<Vec<u8>>,
}

impl<'g, 'a> ReduceFeed<'g, 'a> {
    pub fn new(groups: &'g mut Groups<'a>) -> Self {
        Self { groups, key: None }
    }

    /// Sends two lists in MessagePack: the places at which a group starts, and the values.
    fn next(&mut self, send: SendFrame) -> Result<()> {
        let (mut starts, mut values, mut count, mut next_key) =
            (Vec::new(), Vec::with_capacity(2 * BATCH_BYTES), 0, Vec::new());
        while values.len() < BATCH_BYTES {
            if let Some(key) = &self.key
                && let Some(value) = self.groups.next_value(key)?
            {
                write_bin(&mut values, value)?;
                count += 1;
                continue;
            }
            next_key.clone_from(self.key.as_ref().unwrap_or(&Vec::new()));
            if !self.groups.next_key(&mut next_key)? {
                break;
            }
            if self.key.as_deref().map(group_of) != Some(group_of(&next_key)) {
                starts.push(count);
            }
            std::mem::swap(self.key.get_or_insert_default(), &mut next_key);
        }
        if count == 0 {
            return send(Command::End, &[]);
        }
        let mut bytes = Vec::with_capacity(values.len() + 3 * starts.len() + 16);
        write_array_len(&mut bytes, 2)?;
        write_array_len(&mut bytes, starts.len() as u32)?;
        starts.into_iter().try_for_each(|start| write_uint(&mut bytes, start).map(drop))?;
        write_array_len(&mut bytes, count as u32)?;
        bytes.extend(values);
        send(Command::Groups, &bytes)
    }
}

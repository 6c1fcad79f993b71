//! Stands for `parquet` in a program that is built without it. No value of these types can exist.

use std::ops::Range;

use anyhow::Result;
use bytes::Bytes;
use mr_core::diagnostic::DiagnosticKind;
use mr_core::properties::classes::Compression;
use mr_core::schema::Schema;

use crate::row::Batch;
use crate::value::Value;

pub enum Reader {}
pub enum Writer {}

fn missing() -> anyhow::Error {
    DiagnosticKind::Permanent
        .error("this program is built without Parquet\nhint: turn on the feature `parquet` of mr-sdk")
}

impl Reader {
    pub fn open(_: u64, _: usize, _: impl Fn(Range<u64>) -> Result<Bytes>, _: String) -> Result<Self> {
        Err(missing())
    }

    pub fn names(&self) -> Vec<String> {
        match *self {}
    }

    pub fn group_starts(&self) -> Vec<u64> {
        match *self {}
    }

    pub fn select(&mut self, _: &[String], _: Range<u64>) -> Result<Schema> {
        match *self {}
    }

    pub fn load(&mut self) -> Result<usize> {
        match *self {}
    }

    pub fn take_bytes_read(&self) -> u64 {
        match *self {}
    }

    pub fn rows_before(&self) -> u64 {
        match *self {}
    }
}

impl Batch for Reader {
    fn value(&self, _: usize, _: usize) -> Value<'_> {
        match *self {}
    }
}

impl Writer {
    pub fn new(_: &Schema, _: Option<(Compression, Option<u32>)>, _: usize) -> Result<Self> {
        Err(missing())
    }

    pub fn push(&mut self, _: usize, _: &Value) {
        match *self {}
    }

    pub fn end_row(&mut self, _: &mut Vec<u8>) -> Result<()> {
        match *self {}
    }

    pub fn finish(self, _: &mut Vec<u8>) -> Result<()> {
        match self {}
    }
}

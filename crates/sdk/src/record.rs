//! The types that a mapper can take its input as.

use std::borrow::Borrow;

use mr_rows::Row;
use serde::de::DeserializeOwned;

use crate::{Context, Result};

/// What a mapper takes each record as: `str`, `[u8]`, or any type that serde can read, for JSON Lines, CSV and Parquet.
///
/// A line comes without its end. Among JSON Lines, blank ones are skipped. As `str` or `[u8]`, a row is a line of JSON.
pub trait Record {
    #[doc(hidden)]
    type Item<'a>: Borrow<Self>;
    #[doc(hidden)]
    fn parse(line: &[u8]) -> Result<Option<Self::Item<'_>>>;

    #[doc(hidden)]
    const TAKES_ROWS: bool = false;
    /// Only asked if it takes rows.
    #[doc(hidden)]
    fn of_row(_row: Row<'_>) -> Result<Option<Self::Item<'_>>> {
        Ok(None)
    }
}

impl Record for [u8] {
    type Item<'a> = &'a [u8];

    #[inline]
    fn parse(line: &[u8]) -> Result<Option<&[u8]>> {
        Ok(Some(line))
    }
}

impl Record for str {
    type Item<'a> = &'a str;

    #[inline]
    fn parse(line: &[u8]) -> Result<Option<&str>> {
        let text = str::from_utf8(line).ok();
        text.map(Some)
            .context("it is not UTF-8\nhint: convert the file with iconv, or have the mapper take &[u8]")
    }
}

impl<T: DeserializeOwned> Record for T {
    type Item<'a> = T;
    const TAKES_ROWS: bool = true;

    #[inline]
    fn of_row(row: Row<'_>) -> Result<Option<T>> {
        T::deserialize(row).map(Some).with_context(|| format!("it is no {}", std::any::type_name::<T>()))
    }

    fn parse(line: &[u8]) -> Result<Option<T>> {
        let record = (!line.trim_ascii().is_empty()).then(|| serde_json::from_slice(line)).transpose();
        record.with_context(|| {
            format!(
                "it is not the JSON of a {} (for CSV, pass --input-format csv; for plain text, take &str)",
                std::any::type_name::<T>()
            )
        })
    }
}

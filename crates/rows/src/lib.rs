//! Rows of typed columns, and their forms in JSON, CSV and Parquet. It opens no file. Internal: only `mr-sdk` is a public API.

pub mod csv;
mod deserialize;
pub mod hive;
pub mod json;
mod msgpack;
#[cfg(feature = "parquet")]
pub mod parquet;
#[cfg(not(feature = "parquet"))]
#[path = "without_parquet.rs"]
pub mod parquet;
mod row;
mod scalars;
mod value;

pub use row::{Batch, Pick, Row, Selection};
pub use value::Value;

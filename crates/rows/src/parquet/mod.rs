//! Parquet, through the `parquet` crate and Arrow's arrays.

mod arrays;
mod ranges;
mod reader;
mod types;
mod writer;

pub use reader::Reader;
pub use writer::Writer;

//! The RM's state in PostgreSQL, which several RMs share, and through which they agree on a leader.

mod connection;
pub mod election;
mod fenced;
mod import;
mod schema;
mod server;
#[cfg(test)]
mod tests;
mod tls;

pub use fenced::{Fence, Postgres};
pub use import::import;
pub use server::{Server, has_password};

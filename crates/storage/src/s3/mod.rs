//! S3, and the services that speak its protocol.

mod access;
mod bucket;
mod claim;
mod client;
mod committer;
mod occupant;
mod profile;
mod reader;
mod requests;
mod staged;
#[cfg(test)]
mod tests;
mod upload;

pub(crate) use bucket::Bucket;

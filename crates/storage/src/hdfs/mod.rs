//! HDFS, through the crate `hdfs-native`.

mod errors;
mod files;
mod name_node;
mod reader;
mod rpc;
mod writer;

pub(crate) use files::Hdfs;
pub use name_node::hdfs_user;

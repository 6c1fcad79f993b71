//! What Java jobs run on: the user's JDK and Hadoop jars, and the bridge in `bridge/`, which is compiled against them on
//! first use. Internal: only `mr-sdk` is a public API.

mod bridge;
mod jars;
mod manifest;
mod options;
mod runtime;

pub use jars::Jars;
pub use manifest::MainClass;
pub use options::TaskOptions;
pub use runtime::Runtime;

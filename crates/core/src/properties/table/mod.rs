//! Every property that `mr` reads, each declared once.

/// Declares a constant for each row, and `ROWS` to list them. The doc comment is the reference text.
macro_rules! properties {
    ($($(#[doc = $doc:literal])+ $name:ident: $kind:ty = $key:literal, $default:literal $(, old $old:expr)?
        $(, unset by $unset:expr)?;)+) => {
        $(
            $(#[doc = $doc])+
            pub static $name: $crate::properties::Property<$kind> = $crate::properties::Property::new(
                $key,
                $default,
                properties!(@list $($old)?),
                properties!(@list $($unset)?),
                concat!($($doc),+),
            );
        )+
        pub(super) static ROWS: &[&$crate::properties::Definition] = &[$(&$name.definition),+];
    };
    (@list) => { &[] };
    (@list $list:expr) => { &$list };
}

mod attempts;
mod engine;
mod formats;
mod job;
mod node_manager;
mod resource_manager;
mod security;
mod storage;
mod streaming;

pub use attempts::*;
pub use engine::*;
pub use formats::*;
pub use job::*;
pub use node_manager::*;
pub use resource_manager::*;
pub use security::*;
pub use storage::*;
pub use streaming::*;

/// The table under the headings of the reference page.
pub static SECTIONS: &[(&str, &[&super::Definition])] = &[
    ("Jobs and scheduling", job::ROWS),
    ("Failed and slow tasks", attempts::ROWS),
    ("Splits and sorting", engine::ROWS),
    ("Input and output formats", formats::ROWS),
    ("Streaming", streaming::ROWS),
    ("Storage", storage::ROWS),
    ("ResourceManager", resource_manager::ROWS),
    ("NodeManager", node_manager::ROWS),
    ("TLS", security::ROWS),
];

/// Whether a job's result may depend on the property, which is given by its current key.
pub fn shapes_result(key: &str) -> bool {
    let mut rows = [formats::ROWS, streaming::ROWS, storage::ROWS].into_iter().flatten();
    key == INPUT_RECURSIVE.key() || rows.any(|row| row.key == key)
}

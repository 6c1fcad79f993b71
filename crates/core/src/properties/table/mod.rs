//! Every property that `mr` reads, each declared once.

/// Declares a constant for each row, and `ROWS` to list them. The doc comment is the reference text.
macro_rules! properties {
    ($($(#[doc = $doc:literal])+ $name:ident: $kind:ty = $key:literal, $default:literal $(, old $old:expr)?
        $(, unset by $unset:expr)?;)+) => {
        $(
            $(#[doc = $doc])+
            pub static $name: $crate::properties::definition::Property<$kind> = $crate::properties::definition::Property::new(
                $key,
                $default,
                properties!(@list $($old)?),
                properties!(@list $($unset)?),
                concat!($($doc),+),
            );
        )+
        pub(super) static ROWS: &[&$crate::properties::definition::Definition] = &[$(&$name.definition),+];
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
mod resume;
mod security;
mod storage;
mod streaming;

use super::definition::Definition;

pub use attempts::*;
pub use engine::*;
pub use formats::*;
pub use job::*;
pub use node_manager::*;
pub use resource_manager::*;
pub use resume::*;
pub use security::*;
pub use storage::*;
pub use streaming::*;

/// The table under the headings of the reference page.
pub static SECTIONS: &[(&str, &[&Definition])] = &[
    ("Jobs and scheduling", job::ROWS),
    ("Failed and slow tasks", attempts::ROWS),
    ("Splits and sorting", engine::ROWS),
    ("Input and output formats", formats::ROWS),
    ("Sweeps and resuming", resume::ROWS),
    ("Streaming", streaming::ROWS),
    ("Storage", storage::ROWS),
    ("ResourceManager", resource_manager::ROWS),
    ("NodeManager", node_manager::ROWS),
    ("TLS", security::ROWS),
];

/// Whether a job's result may depend on the property, which is given by its current key.
pub fn shapes_result(key: &str) -> bool {
    let mut rows = [formats::ROWS, streaming::ROWS, storage::ROWS, resume::ROWS].into_iter().flatten();
    key == INPUT_RECURSIVE.key() || rows.any(|row| row.key == key)
}

/// Whether a job that succeeds may write other bytes for another value of the property. The key is a known one.
pub fn decides_bytes(key: &str) -> bool {
    let others = [
        REDUCES.key(),
        AUTO_REDUCES.key(),
        BYTES_PER_REDUCE.key(),
        SPLIT_SIZE.key(),
        MIN_SPLIT_SIZE.key(),
        MAPS.key(),
        PACK_FILES.key(),
        EACH_LINE.key(),
        NAME_BY_INPUT.key(),
    ];
    // These are what one raises after a failure, or they are about the shuffle.
    let limits = [
        MAX_ERRORS.key(),
        CSV_ROW_BYTES.key(),
        LINGER.key(),
        MAY_STOP_EARLY.key(),
        COMPRESS_MAP_OUTPUT.key(),
        MAP_OUTPUT_CODEC.key(),
    ];
    let mut rows = [formats::ROWS, streaming::ROWS].into_iter().flatten();
    others.contains(&key) || !limits.contains(&key) && rows.any(|row| row.key == key)
}

/// Whether mr reads it in a Java job. Hadoop's own code reads the rest.
pub fn applies_to_java(key: &str) -> bool {
    let others = [
        SORT_MB.key(),
        MERGE_FACTOR.key(),
        INPUT_RECURSIVE.key(),
        COMPRESS_MAP_OUTPUT.key(),
        MAP_OUTPUT_CODEC.key(),
        CHILD_ENV.key(),
    ];
    let mut rows = [job::ROWS, attempts::ROWS, storage::ROWS, security::ROWS].into_iter().flatten();
    others.contains(&key)
        || [MAP_ENV.key(), REDUCE_ENV.key(), "fs.s3a.bucket.", "mr.test."]
            .iter()
            .any(|start| key.starts_with(start))
        || rows.any(|row| row.key == key)
            && ![OVERWRITE.key(), REPLACES.key(), AUTO_REDUCES.key()].contains(&key)
}

pub fn definitions() -> impl Iterator<Item = &'static Definition> {
    SECTIONS.iter().flat_map(|(_, rows)| rows.iter().copied())
}

/// The row for a current or an old key.
pub fn definition(key: &str) -> Option<&'static Definition> {
    definitions().find(|row| row.key == key || row.old_keys.contains(&key))
}

/// The key that a property is kept under, given that or an old one.
pub fn current_key(key: &str) -> &str {
    definition(key.trim()).map_or(key.trim(), |row| row.key)
}

//! What the table says of one property.

use std::marker::PhantomData;

use super::kinds::Kind;

/// A row of the table.
pub struct Definition {
    pub key: &'static str,
    pub default: &'static str,
    pub old_keys: &'static [&'static str],
    /// Hadoop's own ways to ask for the default.
    pub(super) unset_by: &'static [&'static str],
    pub doc: &'static str,
    pub describe: fn() -> String,
    pub(super) check: fn(&str) -> Result<(), String>,
}

/// A row of the table, with its type.
pub struct Property<K> {
    pub definition: Definition,
    kind: PhantomData<K>,
}

impl<K: Kind> Property<K> {
    pub(super) const fn new(
        key: &'static str,
        default: &'static str,
        old_keys: &'static [&'static str],
        unset_by: &'static [&'static str],
        doc: &'static str,
    ) -> Self {
        let check = |text: &str| K::parse(text).map(drop).ok_or_else(|| K::advice(text));
        Self {
            definition: Definition { key, default, old_keys, unset_by, doc, describe: K::describe, check },
            kind: PhantomData,
        }
    }

    pub const fn key(&self) -> &'static str {
        self.definition.key
    }
}

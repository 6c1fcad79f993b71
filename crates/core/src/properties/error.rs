//! The limits on properties, and why one is refused.

/// The most properties that a job or daemon may set.
pub const MAX_PROPERTIES: usize = 10_000;
/// The most bytes in one key and its value. Each becomes an environment variable, which Linux caps at 128 KiB.
pub const MAX_PROPERTY_BYTES: usize = 100_000;

/// The most bytes in all values, once they are expanded.
pub(super) const MAX_TOTAL_BYTES: usize = 8 << 20;
/// How deep `${...}` may nest, and how many one value may hold with those that it refers to.
pub(super) const MAX_DEPTH: usize = 20;
pub(super) const MAX_REFERENCES: usize = 1000;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PropertyError {
    #[error("{key} cannot be {value:?}: {advice}")]
    BadValue { key: String, value: String, advice: String },
    #[error("{key} cannot have that value, which is secret: {advice}")]
    BadSecret { key: String, advice: String },
    #[error("{0} cannot take in a secret, since its value is shown\nhint: leave out that ${{...}}")]
    ShownSecret(String),
    #[error("the property {0} is over {MAX_PROPERTY_BYTES} bytes long\nhint: ship the value with --file")]
    TooLong(String),
    #[error("more than {MAX_PROPERTIES} properties are set\nhint: ship the data with --file")]
    TooMany,
    #[error(
        "with each ${{...}} spelt out, the properties are over {MAX_TOTAL_BYTES} bytes long\nhint: ship the data with --file"
    )]
    TooLongInAll,
    #[error(
        "the property {0} refers to others over {MAX_DEPTH} levels deep or over {MAX_REFERENCES} times\n\
         hint: do two ${{...}} refer to each other?"
    )]
    EndlessReferences(String),
}

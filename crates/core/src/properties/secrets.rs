//! The one rule for what is secret, wherever a value is shown or stored.

use super::table::{CHILD_ENV, MAP_ENV, REDACTED, REDUCE_ENV, S3_ENCRYPTION_KEY, definition};

/// These cover the default of Hadoop's `hadoop.security.sensitive-config-keys`.
const ENDINGS: [&str; 13] = [
    "key",
    "keys",
    "token",
    "pass",
    "passwd",
    "pwd",
    "_pw",
    ".pw",
    "auth",
    "passphrase",
    "credential",
    "credentials",
    ".env",
];
const PARTS: [&str; 5] = ["secret", "password", ".account.key", ".env.", "fs.gs.auth"];
/// As in a URL's query, or a database's connection string.
const SETTINGS: [&str; 4] = ["password=", "pwd=", "token=", "secret="];
const S3_CREDENTIALS: [&str; 3] = [".access.key", ".secret.key", ".session.token"];

/// Whether a property or a variable is secret, by its name or because its value is a URL with a password.
pub fn looks_secret(name: &str, value: &str) -> bool {
    if let Some(row) = definition(name) {
        let others = [S3_ENCRYPTION_KEY.key(), MAP_ENV.key(), REDUCE_ENV.key(), CHILD_ENV.key()];
        return is_s3_credential(row.key) || others.contains(&row.key) || has_password(value);
    }
    let name = name.to_ascii_lowercase();
    ENDINGS.iter().any(|ending| name.ends_with(ending))
        || PARTS.iter().any(|part| name.contains(part))
        || has_password(value)
}

/// Whether one of a job's properties is secret. `all` looks up the others.
pub fn is_secret<'a>(key: &str, all: impl Fn(&str) -> Option<&'a str>) -> bool {
    looks_secret(key, all(key).unwrap_or_default())
        || all(REDACTED.key()).is_some_and(|list| list.split(',').any(|listed| listed.trim() == key))
}

/// Whether a name is sure to be that of a credential, which may be renewed with no effect on a job's result.
/// `looks_secret` also takes in the doubtful ones, such as `SORT_KEY`.
pub fn is_credential(name: &str, value: &str) -> bool {
    let name = name.to_ascii_lowercase().replace(['.', '-'], "_");
    // A language model's `EOS_TOKEN` is shorter.
    name.ends_with("token") && value.len() >= 16
        || ["credential", "credentials", "passphrase"].iter().any(|ending| name.ends_with(ending))
        || ["secret", "passw", "access_key", "api_key", "apikey"].iter().any(|part| name.contains(part))
}

/// These are for mr's own S3 client, so a task's commands do not get them.
pub fn is_s3_credential(key: &str) -> bool {
    key.starts_with("fs.s3a.") && S3_CREDENTIALS.iter().any(|ending| key.ends_with(ending))
}

fn has_password(value: &str) -> bool {
    let mut authorities = value.split("://").skip(1).filter_map(|rest| rest.split(['/', ' ']).next());
    authorities.any(|authority| authority.rsplit_once('@').is_some_and(|(user, _)| user.contains(':')))
        || SETTINGS.iter().any(|setting| value.to_ascii_lowercase().contains(setting))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_known_by_their_name_or_their_value() {
        for name in [
            "fs.s3a.bucket.b.secret.key",
            "fs.s3a.access.key",
            "fs.s3a.server-side-encryption.key",
            "fs.azure.account.key.x.blob.core.windows.net",
            "ssl.keystore.pass",
            "dfs.adls.oauth2.credential",
            "mapreduce.map.env.A",
            "mapred.child.env",
            "PGPASSWORD",
            "DB_PW",
            "GITHUB_TOKEN",
        ] {
            assert!(looks_secret(name, "x"), "{name}");
        }
        assert!(
            looks_secret("db", "postgres://me:hush@host/db") && looks_secret("db", "jdbc:x;Password=hush")
        );
        for name in ["mr.streaming.separator.after.bare.key", "mr.s3.instance-credentials", "my.url"] {
            assert!(!looks_secret(name, "https://me@host:1/a:b@c"), "{name}");
        }
    }
}

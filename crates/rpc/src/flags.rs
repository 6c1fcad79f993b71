//! The flags that every binary takes.

use std::path::PathBuf;

use anyhow::Result;
use mr_core::properties::{self, Properties, TLS_CA, TLS_CERT, TLS_KEY};

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Settings")]
pub struct CommonFlags {
    /// Set a property (repeats)
    #[arg(short = 'D', value_name = "KEY=VALUE", value_parser = key_and_value)]
    pub defines: Vec<(String, String)>,
    /// Read properties from a TOML or Hadoop XML file (repeats)
    #[arg(long, value_name = "FILE")]
    pub config: Vec<PathBuf>,
    /// Read the cluster token from this file
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// For a cluster with certificates: trust the authorities in this PEM file [env: MR_TLS_CA]
    #[arg(long, value_name = "FILE")]
    pub tls_ca: Option<String>,
    /// Settings below all others, which the user did not give to this command.
    #[arg(skip)]
    pub defaults: Vec<(String, String)>,
    /// Those defaults are Hadoop's site files, so `HADOOP_CONF_DIR` is not looked at again.
    #[arg(skip)]
    pub has_site_files: bool,
    /// The keys that the files of those defaults have made final.
    #[arg(skip)]
    pub finals: properties::files::Finals,
}

/// What a daemon serves TLS with.
#[derive(clap::Args, Clone, Debug, Default)]
#[command(about = None, long_about = None)]
pub struct IdentityFlags {
    /// Serve TLS with the certificate in this PEM file; needs --tls-key and --tls-ca [env: MR_TLS_CERT]
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<String>,
    /// The certificate's private key, as PEM [env: MR_TLS_KEY]
    #[arg(long, value_name = "FILE")]
    tls_key: Option<String>,
}

impl IdentityFlags {
    pub fn settings(&self) -> Vec<(&'static str, String)> {
        let flags = [(TLS_CERT.key(), &self.tls_cert), (TLS_KEY.key(), &self.tls_key)];
        flags.into_iter().filter_map(|(key, path)| Some((key, path.clone()?))).collect()
    }
}

/// What the site files in `HADOOP_CONF_DIR` say of HDFS.
fn hdfs_settings() -> Result<Vec<(String, String)>> {
    let folder = std::env::var_os("HADOOP_CONF_DIR").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let files =
        folder.iter().flat_map(|folder| ["core-site.xml", "hdfs-site.xml"].map(|name| folder.join(name)));
    let (mut settings, mut finals) = (Vec::new(), properties::files::Finals::new());
    for file in files.filter(|file| file.exists()) {
        let read = properties::files::read(&file, &mut finals);
        settings.extend(read.map_err(|error| {
            let cause = mr_core::diagnostic::Diagnostic::from(error).message;
            anyhow::anyhow!("{cause}\nhint: mend that site file, or unset HADOOP_CONF_DIR")
        })?);
    }
    Ok(properties::files::hdfs_part(settings))
}

impl CommonFlags {
    /// From the lowest precedence: the defaults, the files, `from_environment`, `-D`, then `from_flags`.
    pub fn properties(
        &self,
        from_environment: &[(&str, String)],
        from_flags: &[(&str, String)],
    ) -> Result<Properties> {
        let owned = |(key, value): &(&str, String)| (key.to_string(), value.clone());
        let (mut settings, mut finals) = (self.defaults.clone(), self.finals.clone());
        if !self.has_site_files {
            settings.extend(hdfs_settings()?);
        }
        for path in &self.config {
            settings.extend(properties::files::read(path, &mut finals)?);
        }
        settings.extend(from_environment.iter().map(owned));
        for (name, property) in [("MR_TLS_CA", &TLS_CA), ("MR_TLS_CERT", &TLS_CERT), ("MR_TLS_KEY", &TLS_KEY)]
        {
            let path = std::env::var(name).ok().filter(|path| !path.is_empty());
            settings.extend(path.map(|path| (property.key().into(), path)));
        }
        settings.extend(self.defines.iter().cloned());
        settings.extend(self.tls_ca.clone().map(|path| (TLS_CA.key().into(), path)));
        settings.extend(from_flags.iter().map(owned));
        Ok(Properties::expanded(settings)?)
    }
}

/// A clap value parser that cuts at the first `=`.
pub fn key_and_value(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => Ok((key.trim().into(), value.into())),
        _ => Err("write it as KEY=VALUE".into()),
    }
}

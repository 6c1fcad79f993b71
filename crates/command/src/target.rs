//! Which RM a command talks to, and where that was set.

use std::env;

use anyhow::{Context, Result};
use mr_core::properties::kinds::Framework;
use mr_core::properties::{FRAMEWORK, Properties, PropertyError, RM_ADDRESS};
use mr_os::signals;
use mr_os::stop::Stop;
use mr_rpc::address::rm_list;
use mr_rpc::flags::CommonFlags;
use mr_submit::Rm;

const RM_VARIABLE: &str = "MR_RM";

#[derive(clap::Args, Clone, Debug, Default)]
#[command(about = None, long_about = None)]
pub struct RmFlags {
    /// The cluster's ResourceManager, or several with commas; the port defaults to 8032 [env: MR_RM]
    #[arg(long, value_name = "HOST:PORT")]
    pub rm: Option<String>,
    #[command(flatten)]
    pub common: CommonFlags,
}

/// A hang-up ends only the client of a cluster's job, as a lost connection would.
pub(crate) fn catch_signals(rm: Option<&Rm>) -> Result<Stop> {
    Ok(if rm.is_some() { signals::catch_all_but_hang_up() } else { signals::catch() }?)
}

pub(crate) fn rm_from_environment() -> Option<String> {
    env::var(RM_VARIABLE).ok().filter(|address| !address.trim().is_empty())
}

pub fn names_cluster(settings: &Properties) -> bool {
    settings.is_set(&RM_ADDRESS) || settings.get(&FRAMEWORK) == Framework::Yarn
}

/// The settings of the flags that stand for properties, each given as its name, its key and its value.
/// A bad value is blamed on the flag.
pub fn flag_settings<'a>(flags: &[(&str, &'a str, &Option<String>)]) -> Result<Vec<(&'a str, String)>> {
    let given = flags.iter().filter_map(|(flag, key, value)| Some((*flag, *key, value.as_ref()?)));
    let checked = given.map(|(flag, key, value)| match Properties::default().set(key, value) {
        Err(PropertyError::BadValue { value, advice, .. }) => {
            Err(PropertyError::BadValue { key: flag.into(), value, advice })
        }
        other => other.map(|()| (key, value.clone())),
    });
    Ok(checked.collect::<Result<_, _>>()?)
}

impl RmFlags {
    /// The RM that a job would go to. None if it would run locally.
    pub fn cluster(&self) -> Result<Option<Rm>> {
        self.rm_of_jobs(&self.settings()?, rm_from_environment().as_deref())
    }

    /// Like `cluster`, but no setting about where jobs run overrules `--rm`.
    pub fn typed_or_cluster(&self) -> Result<Option<Rm>> {
        if self.rm.is_some() { self.locate().map(Some) } else { self.cluster() }
    }

    /// The RM of a command that submits nothing.
    pub fn locate(&self) -> Result<Rm> {
        self.rm(&self.settings()?, rm_from_environment().as_deref())
    }

    /// Like `locate`, but none unless a flag, a property or the environment names a cluster.
    pub fn locate_if_named(&self) -> Result<Option<Rm>> {
        names_cluster(&self.settings()?).then(|| self.locate()).transpose()
    }

    /// The properties that these flags and the environment set.
    pub fn settings(&self) -> Result<Properties> {
        self.properties(rm_from_environment().as_deref(), Vec::new())
    }

    /// `variable` is the value of `MR_RM`.
    pub(crate) fn properties(
        &self,
        variable: Option<&str>,
        mut from_flags: Vec<(&str, String)>,
    ) -> Result<Properties> {
        let address = |typed: &str| (RM_ADDRESS.key(), typed.to_owned());
        from_flags.extend(self.rm.as_deref().map(address));
        let mut properties = self.common.properties(variable.map(address).as_slice(), &from_flags)?;
        if (self.rm.is_some() || variable.is_some()) && !properties.is_set(&FRAMEWORK) {
            properties.set(FRAMEWORK.key(), "yarn")?;
        }
        Ok(properties)
    }

    pub(crate) fn rm_of_jobs(&self, properties: &Properties, variable: Option<&str>) -> Result<Option<Rm>> {
        (properties.get(&FRAMEWORK) == Framework::Yarn).then(|| self.rm(properties, variable)).transpose()
    }

    fn rm(&self, properties: &Properties, variable: Option<&str>) -> Result<Rm> {
        let origin = if self.rm.is_some() {
            "set by --rm"
        } else if self.common.defines.iter().any(|(key, _)| key == RM_ADDRESS.key()) {
            "set by -D yarn.resourcemanager.address"
        } else if variable.is_some() {
            "set by MR_RM"
        } else if properties.is_set(&RM_ADDRESS) {
            "set by yarn.resourcemanager.address in a settings file"
        } else {
            "the default, as neither --rm nor MR_RM is set"
        };
        let address = rm_list(&properties.get(&RM_ADDRESS))
            .with_context(|| format!("cannot use the RM's address ({origin})"))?;
        mr_rpc::tls::configure_client(properties)?;
        Ok(Rm { address, origin, token_file: self.common.token_file.clone() })
    }
}

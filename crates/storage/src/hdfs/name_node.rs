//! A NameNode, or a name service: its settings, and calls that outlast its restart.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, ensure};
use hdfs_native::{Client, ClientBuilder, HdfsError};
use mr_core::container_env::ContainerEnv;
use mr_core::properties::{HDFS_UMASK, JOB_USER, Properties, UMASK, is_for_hdfs};

use super::errors::{Trouble, explain};
use crate::runtime::{RUNTIME, block_on};

const USUAL_UMASK: u32 = 0o022;
const USUAL_PORT: u16 = 8020;
/// How long a call is tried again. A NameNode that has never answered is more likely misspelt than away.
const FIRST_CONTACT: Duration = Duration::from_secs(3);
const KNOWN_SERVICE: Duration = Duration::from_secs(300);
const MAX_PAUSE: Duration = Duration::from_secs(2);
const MAX_CACHED_CLIENTS: usize = 64;
/// The crate would otherwise read site files by itself, which on a node are not the job's.
pub(super) const NO_SITE_FILES: &str = "/dev/null";
/// Where the user's settings are silent.
const DEFAULTS: [(&str, &str); 3] = [
    ("ipc.client.connect.timeout", "4000"),
    ("ipc.client.rpc-timeout.ms", "60000"),
    // In a small cluster, no other DataNode can take the place of one that dies under a write.
    ("dfs.client.block.write.replace-datanode-on-failure.best-effort", "true"),
];

type Config = BTreeMap<String, String>;

pub(super) struct NameNode {
    pub client: Client,
    /// As paths name it.
    pub service: String,
    /// One, or those of a name service.
    pub addresses: Vec<String>,
    /// None leaves it to the Kerberos ticket.
    pub user: Option<String>,
    pub config: Config,
    has_answered: AtomicBool,
}

pub fn hdfs_user(settings: &Properties) -> String {
    let named = std::env::var("HADOOP_USER_NAME").ok().filter(|name| !name.is_empty());
    Some(settings.get(&JOB_USER))
        .filter(|name| !name.is_empty())
        .or(named)
        .unwrap_or_else(mr_os::process::user)
}

impl NameNode {
    /// `authority` is `[USER@]HOST[:PORT]`. It contacts nothing yet.
    pub fn at(authority: &str, settings: &Properties) -> Result<Arc<Self>> {
        static KNOWN: Mutex<BTreeMap<(String, String, Config), Arc<NameNode>>> = Mutex::new(BTreeMap::new());
        let (user, service) = authority
            .rsplit_once('@')
            .map_or_else(|| (hdfs_user(settings), authority), |(user, service)| (user.into(), service));
        let own = settings.iter().filter(|(key, _)| is_for_hdfs(key));
        let usual = if settings.is_set(&UMASK) { 0 } else { USUAL_UMASK };
        let umask = format!("{:03o}", settings.get(&HDFS_UMASK).unwrap_or(usual) | settings.get(&UMASK));
        let own = own.chain([(UMASK.key(), &*umask)]);
        let config =
            DEFAULTS.into_iter().chain(own).map(|(key, value)| (key.into(), value.trim().into())).collect();
        let (mut known, key) =
            (KNOWN.lock().unwrap_or_else(PoisonError::into_inner), (service.to_owned(), user, config));
        if let Some(found) = known.get(&key) {
            return Ok(found.clone());
        }
        if known.len() >= MAX_CACHED_CLIENTS {
            known.clear();
        }
        let new = Arc::new(Self::new(key.clone()).with_context(|| format!("cannot use hdfs://{service}"))?);
        Ok(known.entry(key).or_insert(new).clone())
    }

    fn new((service, user, mut config): (String, String, Config)) -> Result<Self> {
        let address_of = |key: String| config.get(&format!("dfs.namenode.rpc-address.{key}")).cloned();
        let (authority, addresses) = if let Some(ids) = config.get(&format!("dfs.ha.namenodes.{service}")) {
            let ids: Vec<_> = ids.split(',').map(str::trim).collect();
            let addresses: Vec<_> =
                ids.iter().filter_map(|id| address_of(format!("{service}.{id}"))).collect();
            ensure!(
                !addresses.is_empty(),
                "its NameNodes have no address\nhint: set dfs.namenode.rpc-address.{service}.{}",
                ids[0]
            );
            config.insert(format!("dfs.ha.namenodes.{service}"), ids.join(","));
            (service.clone(), addresses)
        } else {
            let has_port = service.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
            let address = address_of(service.clone()).unwrap_or(if has_port {
                service.clone()
            } else {
                format!("{service}:{USUAL_PORT}")
            });
            (address.clone(), vec![address])
        };
        // The crate tries each NameNode once. It would wait in silence, so `call` does the waiting.
        config.insert("dfs.client.failover.max.attempts".into(), (addresses.len() - 1).to_string());
        let is_simple = config
            .get("hadoop.security.authentication")
            .is_none_or(|kind| kind.eq_ignore_ascii_case("simple"));
        let (user, builder) =
            (is_simple.then_some(user), ClientBuilder::new().with_url(format!("hdfs://{authority}")));
        let builder = builder
            .with_config_dir(NO_SITE_FILES)
            .with_config(config.clone())
            .with_io_runtime(RUNTIME.handle().clone());
        let client = user.iter().fold(builder, ClientBuilder::with_user).build()?;
        Ok(Self {
            client,
            service,
            addresses,
            user,
            config,
            has_answered: ContainerEnv::is_later_container().into(),
        })
    }

    /// `request` is told whether an earlier try may have been carried out.
    pub fn try_call<T>(
        &self,
        mut request: impl AsyncFnMut(&Client, bool) -> Result<T, HdfsError>,
    ) -> Result<T, HdfsError> {
        let (start, mut pause, mut may_be_done) = (Instant::now(), Duration::from_millis(50), false);
        loop {
            let result = block_on(request(&self.client, may_be_done));
            let trouble = result.as_ref().err().map(Trouble::of);
            if !matches!(trouble, Some(Trouble::Unreachable | Trouble::NoAnswer)) {
                self.has_answered.store(true, Relaxed);
            }
            let patience = if self.has_answered.load(Relaxed) { KNOWN_SERVICE } else { FIRST_CONTACT };
            let error = match result {
                Err(error) if trouble.is_some_and(Trouble::may_pass) && start.elapsed() < patience => error,
                result => return result,
            };
            if pause == MAX_PAUSE && patience == KNOWN_SERVICE {
                crate::delays::report_delay(
                    self.explain(&error).to_string().lines().next().unwrap_or_default(),
                );
            }
            may_be_done |= trouble == Some(Trouble::NoAnswer);
            std::thread::sleep(pause);
            pause = MAX_PAUSE.min(2 * pause);
        }
    }

    /// For a request that may be repeated.
    pub fn call<T>(&self, request: impl AsyncFn(&Client) -> Result<T, HdfsError>) -> Result<T> {
        self.try_call(async |client, _| request(client).await).map_err(|error| self.explain(&error))
    }

    pub fn explain(&self, error: &HdfsError) -> Error {
        explain(error, &self.service, self.user.as_deref().unwrap_or("of your Kerberos ticket"))
    }
}

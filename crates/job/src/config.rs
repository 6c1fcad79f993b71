//! The properties that a job's decisions depend on.

use mr_core::Millis;
use mr_core::allocation::{MAX_OPEN_CONTAINERS, Places};
use mr_core::ids::{ContainerId, NodeId, TaskKind};
use mr_core::job::task_size;
use mr_core::properties::kinds::Fraction;
use mr_core::properties::{self as keys, Properties};
use mr_core::resources::Resources;
use mr_core::resume;

use crate::policy::Policy;
use crate::{blacklist, speculation};

/// The most containers of one kind that are asked for or held. It leaves room for as many again
/// that are on their way out.
const MAX_LIVE: usize = MAX_OPEN_CONTAINERS / 4;

#[derive(Clone, Debug)]
pub(crate) struct Config {
    /// The AM's own container.
    pub own: ContainerId,
    pub kinds: [KindConfig; 2],
    /// Maps beyond these stay pending, so that a job of a million starts and stops with no flood of events.
    pub max_scheduled_maps: usize,
    pub policy: Policy,
    pub blacklist: Option<blacklist::Rules>,
    pub speculation: speculation::Rules,
    pub timeout: Option<Millis>,
    pub first_contact_timeout: Option<Millis>,
    pub attempts_per_container: u32,
    pub max_bad_records: u32,
    pub keeps_going: bool,
    pub is_recorded: bool,
    /// With `--each-line`, how messages name each map's line.
    pub lines: Vec<String>,
    /// By map, where its input lies. It may be empty.
    pub homes: Vec<Places>,
    /// For a local or uber job, the node that it runs on.
    pub own_node: Option<NodeId>,
}

/// What maps and reduces each have a property for.
#[derive(Clone, Debug)]
pub(crate) struct KindConfig {
    pub tasks: u32,
    pub size: Resources,
    pub max_live: usize,
    pub max_attempts: u32,
    pub tolerated_percent: u32,
    pub speculates: bool,
}

impl Config {
    pub fn new(own: ContainerId, maps: u32, settings: &Properties) -> Self {
        let kind = |kind: TaskKind| {
            let at = kind as usize;
            let limit = settings.get([&keys::RUNNING_MAP_LIMIT, &keys::RUNNING_REDUCE_LIMIT][at]);
            KindConfig {
                tasks: [maps, settings.get(&keys::REDUCES)][at],
                size: task_size(settings, kind),
                max_live: if limit > 0 { (limit as usize).min(MAX_LIVE) } else { MAX_LIVE },
                max_attempts: settings.get([&keys::MAP_MAX_ATTEMPTS, &keys::REDUCE_MAX_ATTEMPTS][at]),
                tolerated_percent: settings
                    .get([&keys::MAP_FAILURES_PERCENT, &keys::REDUCE_FAILURES_PERCENT][at]),
                speculates: settings.get([&keys::MAP_SPECULATIVE, &keys::REDUCE_SPECULATIVE][at])
                    && !(kind == TaskKind::Map && settings.get(&keys::EACH_LINE)),
            }
        };
        let unless_zero = |property| Some(Millis::from(settings.get(property))).filter(|limit| *limit > 0);
        Self {
            own,
            kinds: TaskKind::BOTH.map(kind),
            max_scheduled_maps: 2 * MAX_LIVE,
            max_bad_records: settings.get(&keys::MAX_ERRORS),
            keeps_going: resume::keeps_going(settings),
            is_recorded: resume::is_recorded(settings),
            lines: Vec::new(),
            homes: Vec::new(),
            policy: Policy::new(settings),
            blacklist: blacklist::Rules::new(settings),
            speculation: speculation::Rules::new(settings),
            timeout: unless_zero(&keys::TASK_TIMEOUT),
            first_contact_timeout: unless_zero(&keys::TASK_STUCK_TIMEOUT),
            attempts_per_container: settings
                .get(&keys::TASKS_PER_CONTAINER)
                .try_into()
                .ok()
                .filter(|limit| *limit > 0)
                .unwrap_or(u32::MAX),
            own_node: None,
        }
    }

    /// For a local or uber job, whatever the user set: every map runs once, and then every reduce.
    /// `threads` is how many maps, and how many reduces, may run at once.
    pub fn in_one_process(mut self, node: NodeId, threads: [usize; 2]) -> Self {
        self.policy.slow_start = Fraction::ONE;
        for (kind, threads) in self.kinds.iter_mut().zip(threads) {
            (kind.max_attempts, kind.speculates, kind.max_live) = (1, false, kind.max_live.min(threads));
        }
        Self { blacklist: None, own_node: Some(node), ..self }
    }
}

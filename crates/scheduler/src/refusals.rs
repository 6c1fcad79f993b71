//! Jobs that could never run, and what to tell their users.

use mr_core::ids::JobId;
use mr_core::location::Location;
use mr_core::properties::QUEUE;
use mr_core::resources::Resources;

use crate::application::Application;
use crate::limits::MAX_LIVE_JOBS;
use crate::nodes::Nodes;
use crate::queues::Queue;
use crate::room::{NodeKey, RoomIndex};
use crate::{Need, Scheduler};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("there is no queue named {name:?}\nhint: set --queue or {} to one of: {known}", QUEUE.key())]
    UnknownQueue { name: String, known: String },
    #[error("{0}")]
    TooLarge(String),
    #[error("{user:?} may not submit to the queue {queue}\nhint: {hint}")]
    NotInQueue { user: String, queue: String, hint: String },
    #[error(
        "no node runs each job under a user id of its own, so this user's job could read the cluster token\n\
         hint: an admin must start mr-nm with --run-as-range, such as --run-as-range 20000-29999"
    )]
    NoIsolation,
    #[error(
        "the output {0} is taken: {1} of another user is writing in or around it\nhint: choose another output"
    )]
    OutputOfOther(Location, JobId),
    #[error(
        "the output {output} is taken: {job} is writing {owned}\n\
         hint: choose another output, or end that job with `mr-client kill {job}`"
    )]
    OutputTaken { output: Box<Location>, owned: Location, job: JobId },
    #[error(
        "{MAX_LIVE_JOBS} jobs are waiting or running, which is the limit\nhint: submit once some have ended"
    )]
    TooManyJobs,
}

pub(crate) enum Misfit<'a> {
    /// No node holds it.
    Alone(&'a Need),
    /// Only this node holds either the task or the AM, and it does not hold both.
    BesideMaster(&'a Need, NodeKey),
}

/// What would keep a job from running on these nodes, were they all empty.
pub(crate) fn misfit<'a>(
    nodes: &Nodes,
    among: &RoomIndex,
    application: &'a Application,
    tasks: &'a [Need],
) -> Option<Misfit<'a>> {
    let (master, homes) =
        (&application.master, |size| nodes.fitting(among, size, application.needs_isolation));
    if let Some(need) = [master].into_iter().chain(tasks).find(|need| homes(need.size).next().is_none()) {
        return Some(Misfit::Alone(need));
    }
    let crowded_out = |home: NodeKey| {
        let task = tasks.iter().find(|task| {
            !(master.size + task.size).fits_in(nodes[home].capacity)
                && homes(task.size).all(|other| other == home)
        });
        task.map(|task| Misfit::BesideMaster(task, home))
    };
    // Each size of task rules out one home at most, so this stops early.
    homes(master.size).try_fold(None, |_, home| crowded_out(home).map(Some))?
}

impl Scheduler {
    /// The task sizes that a job is sure of room for, once admitted. One that may run alone gets
    /// that promise too, unless waiting for it would be waiting for ever.
    pub(crate) fn tasks_to_promise<'a>(&self, application: &'a Application) -> &'a [Need] {
        let Application { master, tasks, .. } = application;
        let cap = self.queues.all[application.queue].config.cap;
        let is_hopeless = || {
            misfit(&self.nodes, &self.nodes.live, application, tasks).is_some()
                || tasks.iter().any(|task| !(master.size + task.size).fits_in(cap))
        };
        if application.stored.verdict.is_some() || application.may_run_alone && is_hopeless() {
            &[]
        } else {
            tasks
        }
    }

    pub(crate) fn check_user(&self, queue: &Queue, user: &str) -> Result<(), Refusal> {
        let is_open = |queue: &&Queue| {
            queue.config.users.is_empty() || queue.config.users.iter().any(|one| one == user)
        };
        if is_open(&queue) {
            return Ok(());
        }
        let open: Vec<_> = self.queues.all.iter().filter(is_open).map(|open| &*open.name).collect();
        let hint = if open.is_empty() {
            "ask an admin to add you to the `users` of a queue".into()
        } else {
            format!("set --queue or {} to one of: {}", QUEUE.key(), open.join(", "))
        };
        Err(Refusal::NotInQueue { user: user.into(), queue: queue.name.clone(), hint })
    }

    pub(crate) fn check_cap(&self, application: &Application, queue: &Queue) -> Result<(), Refusal> {
        let master = &application.master;
        let tasks = application.certain_tasks();
        let over_cap = |need: &Need, beside: Option<&Need>| {
            let holder = format!("the queue {} is capped at", queue.name);
            self.too_large(need, beside, &holder, queue.config.cap, "use another queue")
        };
        if !master.size.fits_in(queue.config.cap) {
            return Err(over_cap(master, None));
        }
        let too_large = tasks.iter().find(|task| !(master.size + task.size).fits_in(queue.config.cap));
        too_large.map_or(Ok(()), |task| Err(over_cap(task, Some(master))))
    }

    /// With no node known yet, any size may come to fit.
    pub(crate) fn check_sizes(&self, application: &Application) -> Result<(), Refusal> {
        self.check_cap(application, &self.queues.all[application.queue])?;
        let master = &application.master;
        let tasks = application.certain_tasks();
        match misfit(&self.nodes, &self.nodes.known, application, tasks) {
            None => Ok(()),
            Some(Misfit::Alone(need)) => {
                // The node that lacks the least: enough vcores if any has, and then the most memory.
                let closeness = |size: Resources| (size.vcores.min(need.size.vcores), size.memory_mb);
                let nodes = self.nodes.iter().filter(|node| node.may_run(application.needs_isolation));
                let Some(node) = nodes.max_by_key(|node| closeness(node.capacity)) else {
                    return Ok(());
                };
                let holder = format!("the largest node, {}, offers", node.id);
                // On the only node, the size to suggest must leave room for the AM.
                let beside = Some(master)
                    .filter(|_| self.nodes.known.len() == 1 && master.size.fits_in(node.capacity));
                Err(self.too_large(need, beside, &holder, node.capacity, "add a larger node"))
            }
            Some(Misfit::BesideMaster(task, key)) => {
                let node = &self.nodes[key];
                let holder = format!("the only node for them, {}, offers", node.id);
                Err(self.too_large(task, Some(master), &holder, node.capacity, "add a node"))
            }
        }
    }

    /// An output inside or around another job's would break that job's commit, or its own.
    pub(crate) fn check_output(&self, output: &Location, user: &str) -> Result<(), Refusal> {
        let clash = self.outputs.iter().find(|(owned, _)| output.is_within(owned) || owned.is_within(output));
        clash.map_or(Ok(()), |(owned, job)| {
            if self.applications[job].user != user {
                return Err(Refusal::OutputOfOther(output.clone(), *job));
            }
            Err(Refusal::OutputTaken { output: output.clone().into(), owned: owned.clone(), job: *job })
        })
    }

    /// Rounds memory up to a multiple of the minimum.
    pub(crate) fn normalise(&self, size: Resources) -> Resources {
        size.rounded_up(self.min_allocation_mb)
    }

    /// Rounds memory down, to what normalised containers can use of it.
    pub(crate) fn rounded_down(&self, size: Resources) -> Resources {
        Resources::new(size.memory_mb - size.memory_mb % self.min_allocation_mb, size.vcores)
    }

    fn too_large(
        &self,
        need: &Need,
        beside: Option<&Need>,
        holder: &str,
        limit: Resources,
        or: &str,
    ) -> Refusal {
        let taken = beside.map_or(Resources::ZERO, |master| master.size);
        let left = self.rounded_down(limit - taken);
        let (property, most) = if need.size.memory_mb > left.memory_mb {
            (need.memory_property, left.memory_mb)
        } else {
            (need.vcores_property, left.vcores)
        };
        let fix = match (most, beside) {
            (0, None) => String::new(),
            (0, Some(master)) if left.vcores > 0 => {
                format!("lower {} and {property}, or ", master.memory_property)
            }
            (0, Some(_)) => "pass --uber if the job is small, or ".into(),
            _ => format!("pass -D {property}={most}, or "),
        };
        let beside = beside.map(|master| format!(" beside {}'s {}", master.what, master.size));
        Refusal::TooLarge(format!(
            "{} needs {}{}, but {holder} {}\nhint: {fix}{or}",
            need.what,
            need.size,
            beside.unwrap_or_default(),
            describe_limit(limit),
        ))
    }
}

/// Leaves out a dimension that has no limit.
pub(crate) fn describe_limit(limit: Resources) -> String {
    match (limit.memory_mb, limit.vcores) {
        (u64::MAX, vcores) => mr_core::text::count(vcores, "vcore"),
        (memory_mb, u64::MAX) => format!("{memory_mb} MB"),
        _ => limit.to_string(),
    }
}

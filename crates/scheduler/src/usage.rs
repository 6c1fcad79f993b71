//! What jobs and queues take of the cluster, now and over time.

use mr_core::Millis;
use mr_core::ids::JobId;
use mr_core::resources::Resources;

use crate::{QueueStatus, Scheduler, Usage};

impl Scheduler {
    /// In name order.
    pub fn queue_statuses(&self) -> Vec<QueueStatus> {
        let idle = |queue: &crate::queues::Queue| QueueStatus {
            name: queue.name.clone(),
            config: queue.config.clone(),
            waiting_users: Default::default(),
            used: queue.used,
            waiting_jobs: 0,
            running_jobs: 0,
            wanted_containers: 0,
        };
        let mut queues: Vec<_> = self.queues.all.iter().map(idle).collect();
        for application in self.applications.values() {
            let queue = &mut queues[application.queue];
            let is_waiting = match &application.attempt {
                Some(attempt) => {
                    queue.running_jobs += 1;
                    queue.wanted_containers += attempt.requests.len();
                    attempt.tasks() == 0 && attempt.next_request().is_some()
                }
                None => {
                    queue.waiting_jobs += 1;
                    queue.wanted_containers += 1;
                    true
                }
            };
            if is_waiting {
                queue.waiting_users.insert(application.user.clone());
            }
        }
        queues
    }

    /// None once the job has ended.
    pub fn usage(&self, job: JobId, now: Millis) -> Option<Usage> {
        let application = self.applications.get(&job)?;
        let mut resource_seconds = application.resource_seconds;
        resource_seconds.change(now, |held| held);
        let (containers, wanted) =
            application.attempt.as_ref().map_or((0, application.master.size), |attempt| {
                (
                    attempt.containers.len(),
                    attempt.requests.values().fold(Resources::ZERO, |sum, request| sum + request.size),
                )
            });
        Some(Usage { containers, wanted, ..resource_seconds.read() })
    }
}

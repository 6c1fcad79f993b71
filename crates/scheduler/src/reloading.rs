//! Changing the queues under running jobs.

use mr_core::Millis;

use crate::queues::Queue;
use crate::{Config, Scheduler};

impl Scheduler {
    /// Takes the queues of `config`, unless a live job could then never end. The error has a hint.
    pub fn reload_queues(&mut self, config: Config, now: Millis) -> Result<(), String> {
        let mut queues =
            Vec::from_iter(config.queues.into_iter().map(|(name, config)| Queue::new(name, config)));
        let place = |old: &Queue| queues.iter().position(|new| new.name == old.name);
        let places = Vec::from_iter(self.queues.all.iter().map(place));
        let refusals = self.applications.iter().filter_map(|(job, application)| {
            let cause = match places[application.queue] {
                None => format!("its queue, {}, would be gone", self.queues.all[application.queue].name),
                Some(place) => {
                    let refusal = self.check_cap(application, &queues[place]).err()?.to_string();
                    refusal.lines().next()?.to_owned()
                }
            };
            Some((*job, cause))
        });
        if let Some((job, cause)) = refusals.min() {
            return Err(format!("{job} could not go on: {cause}\nhint: wait for that job's end, or kill it"));
        }
        for (old, place) in std::mem::take(&mut self.queues.all).into_iter().zip(&places) {
            if let Some(place) = *place {
                queues[place] = Queue { config: queues[place].config.clone(), ..old };
            }
        }
        self.queues.all = queues;
        for application in self.applications.values_mut() {
            application.queue = places[application.queue].expect("a queue with a job stays");
        }
        self.unpark(now);
        self.allocate(now);
        Ok(())
    }
}

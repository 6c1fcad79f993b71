//! One RM's time as the leader, as all its parts see it.

use std::time::Duration;

use mr_os::process::SteadyClock;
use mr_scheduler::lease::Lease;
use tokio::sync::watch;
use tracing::{info, warn};

pub struct Leadership {
    pub epoch: u64,
    clock: SteadyClock,
    state: watch::Sender<State>,
}

struct State {
    lease: Lease,
    /// Why it is over.
    end: Option<String>,
    /// Why the last write has failed.
    trouble: Option<String>,
}

impl Leadership {
    /// `lease` goes by `clock`.
    pub fn new(epoch: u64, clock: SteadyClock, lease: Lease) -> Self {
        Self { epoch, clock, state: watch::Sender::new(State { lease, end: None, trouble: None }) }
    }

    pub fn may_act(&self) -> bool {
        let state = self.state.borrow();
        state.end.is_none() && state.lease.may_act(self.clock.now())
    }

    /// Never resolves once it is over.
    pub async fn wait_to_act(&self) {
        let mut changes = self.state.subscribe();
        while !self.may_act() {
            let _ = changes.changed().await;
        }
    }

    pub fn renew(&self, lease: Lease) {
        self.state.send_modify(|state| state.lease = lease);
    }

    /// The first reason stands.
    pub fn end(&self, reason: &str) {
        self.state.send_modify(|state| _ = state.end.get_or_insert_with(|| reason.into()));
    }

    pub fn reason_for_end(&self) -> Option<String> {
        self.state.borrow().end.clone()
    }

    /// Resolves, with the reason, once it is over.
    pub async fn ended(&self) -> String {
        let mut changes = self.state.subscribe();
        loop {
            let left = changes.borrow_and_update().lease.stands_down_at().saturating_sub(self.clock.now());
            if left == 0 {
                self.end("it could not renew its lease");
            }
            if let Some(reason) = self.reason_for_end() {
                return reason;
            }
            let _ = tokio::time::timeout(Duration::from_millis(left), changes.changed()).await;
        }
    }

    pub fn set_trouble(&self, trouble: Option<String>) {
        self.state.send_if_modified(|state| {
            match (&state.trouble, &trouble) {
                (None, Some(reason)) => warn!(reason, "the database does not answer; jobs wait for it"),
                (Some(_), None) => info!("the database answers again"),
                _ => {}
            }
            state.trouble = trouble;
            false
        });
    }

    /// Completes "waiting for", if the database holds the cluster up.
    pub fn waiting_for(&self) -> Option<String> {
        let trouble = self.state.borrow().trouble.clone();
        let trouble = trouble.or_else(|| (!self.may_act()).then(|| "it does not answer".into()))?;
        Some(format!("the RM's database: {trouble}"))
    }
}

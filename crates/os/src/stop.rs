//! Asking work to stop. A command's signals are one source of such requests, and a library's caller is another.

use std::io::{Read, Write};
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::sync::watch;

/// How long blocking work that was asked to stop may take to clean up.
const CLEAN_UP_LIMIT: Duration = Duration::from_secs(2);
const COPY_BYTES: usize = 256 << 10;

/// Makes the requests.
#[derive(Default)]
pub struct Stopper(watch::Sender<Vec<&'static str>>);

/// Hears them. A request stands for good, so none is missed between two steps. The default never gets one.
#[derive(Clone)]
pub struct Stop {
    causes: watch::Receiver<Vec<&'static str>>,
    ignored: usize,
}

impl Stopper {
    /// `cause` completes "stopped by".
    pub fn request(&self, cause: &'static str) {
        self.0.send_modify(|causes| causes.push(cause));
    }

    pub fn listener(&self) -> Stop {
        Stop { causes: self.0.subscribe(), ignored: 0 }
    }
}

impl Default for Stop {
    fn default() -> Self {
        Stopper::default().listener()
    }
}

impl Stop {
    pub fn cause(&self) -> Option<&'static str> {
        self.causes.borrow().get(self.ignored).copied()
    }

    pub fn check(&self) -> Result<()> {
        self.cause().map_or(Ok(()), |cause| bail!("stopped by {cause}"))
    }

    /// Resolves, with the cause, once there is a request.
    pub async fn requested(&self) -> &'static str {
        let _ = self.causes.clone().wait_for(|causes| causes.len() > self.ignored).await.is_ok();
        match self.cause() {
            Some(cause) => cause,
            None => std::future::pending().await,
        }
    }

    /// One that hears only the requests from now on.
    pub fn later(&self) -> Self {
        Self { ignored: self.causes.borrow().len(), ..self.clone() }
    }

    /// Runs `work` on a thread. After a request it has a moment to clean up or to finish.
    pub async fn run_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let stop = self.clone();
        let overdue = async {
            self.requested().await;
            tokio::time::sleep(CLEAN_UP_LIMIT).await;
        };
        tokio::select! {
            done = tokio::task::spawn_blocking(move || work(&stop)) => done?.or_else(|error| self.check().and(Err(error))),
            () = overdue => bail!("stopped by {}", self.requested().await),
        }
    }

    /// As `io::copy`, with a check after every read.
    pub fn copy(&self, mut from: impl Read, to: &mut (impl Write + ?Sized)) -> Result<()> {
        let mut buffer = vec![0; COPY_BYTES];
        loop {
            let len = from.read(&mut buffer)?;
            self.check()?;
            if len == 0 {
                return Ok(());
            }
            to.write_all(&buffer[..len])?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_request_stands_and_a_later_listener_hears_only_the_next() {
        let stopper = Stopper::default();
        let first = stopper.listener();
        assert!(first.check().is_ok());
        stopper.request("one");
        let second = first.later();
        assert_eq!((first.requested().await, second.cause()), ("one", None));
        stopper.request("two");
        assert_eq!([first.requested().await, second.requested().await], ["one", "two"]);
        let error = first.run_blocking(|stop| stop.copy(std::io::repeat(0), &mut std::io::sink())).await;
        assert_eq!(error.unwrap_err().to_string(), "stopped by one");
    }
}

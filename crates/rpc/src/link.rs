//! A stream in both directions that is opened again after every break.

use std::cell::Cell;
use std::pin::Pin;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use tokio::sync::mpsc;
use tokio::time::Sleep;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Response, Status, Streaming};

use crate::channel::{Backoff, is_standby};
use crate::heartbeat::Heartbeats;

const EPOCH: &str = "mr-epoch";
/// After this long with no RM, any epoch will do: the cluster may have been set up anew, on a machine whose clock is behind.
const EPOCH_MEMORY: Duration = Duration::from_secs(60);

/// Marks an RM's end of a link with the number of its run, which is higher for each new leader.
pub fn with_epoch<T>(mut answer: Response<T>, epoch: u64) -> Response<T> {
    answer.metadata_mut().insert(EPOCH, epoch.into());
    answer
}

type Call<In> = BoxFuture<'static, Result<Response<Streaming<In>>, Status>>;

pub struct Link<Out, In> {
    call: Box<dyn Fn(UnboundedReceiverStream<Out>) -> Call<In> + Send>,
    state: State<In>,
    /// A connection that stops draining this queue fails its ping within seconds.
    outbox: Option<mpsc::UnboundedSender<Out>>,
    backoff: Backoff,
    heartbeats: Option<Heartbeats<Out>>,
    /// A stream must begin with its greeting, so its heartbeats start with that.
    is_greeted: Cell<bool>,
    /// Since the stream on which the peer last said anything has broken.
    silent_since: Option<Instant>,
    /// The highest that it has met.
    epoch: u64,
}

enum State<In> {
    Closed(Option<Pin<Box<Sleep>>>),
    Calling(Call<In>),
    Open(Box<Streaming<In>>),
}

pub enum LinkEvent<In> {
    /// A new stream. What was sent before may be lost, so the caller says again all that matters.
    Opened,
    Received(In),
    /// The peer has refused or ended the call, or cannot be reached. The next event follows a pause.
    Broken {
        status: Status,
        was_answered: bool,
    },
}

impl<Out: Send + 'static, In> Link<Out, In> {
    pub fn new<F>(call: impl Fn(UnboundedReceiverStream<Out>) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<Response<Streaming<In>>, Status>> + Send + 'static,
    {
        let call = Box::new(move |messages| Box::pin(call(messages)) as Call<In>);
        Self {
            call,
            state: State::Closed(None),
            outbox: None,
            backoff: Backoff::default(),
            heartbeats: None,
            is_greeted: Cell::new(false),
            silent_since: Some(Instant::now()),
            epoch: 0,
        }
    }

    pub fn with_heartbeats(self, heartbeats: Heartbeats<Out>) -> Self {
        Self { heartbeats: Some(heartbeats), ..self }
    }

    /// It is dropped if no stream is open.
    pub fn send(&self, message: Out) {
        let Some(outbox) = &self.outbox else { return };
        let _ = outbox.send(message);
        if let Some(heartbeats) = self.heartbeats.as_ref().filter(|_| !self.is_greeted.replace(true)) {
            heartbeats.start(outbox.downgrade());
        }
    }

    /// How long the peer has been out of reach.
    pub fn outage(&self) -> Duration {
        self.silent_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// To abandon the call loses nothing.
    pub async fn next(&mut self) -> LinkEvent<In> {
        let status = loop {
            match &mut self.state {
                State::Closed(pause) => {
                    if let Some(pause) = pause {
                        pause.await;
                    }
                    let (outbox, messages) = mpsc::unbounded_channel();
                    (self.outbox, self.state) = (Some(outbox), State::Calling((self.call)(messages.into())));
                    self.is_greeted.set(false);
                    return LinkEvent::Opened;
                }
                State::Calling(call) => match call.await {
                    Ok(answer) => {
                        let epoch = answer
                            .metadata()
                            .get(EPOCH)
                            .and_then(|epoch| epoch.to_str().ok()?.parse().ok())
                            .unwrap_or(0);
                        if epoch < self.epoch && self.outage() < EPOCH_MEMORY {
                            break Status::unavailable("that RM has been replaced by a later one");
                        }
                        (self.epoch, self.state) = (epoch, State::Open(answer.into_inner().into()));
                    }
                    Err(status) => break status,
                },
                State::Open(stream) => match stream.message().await {
                    Ok(Some(message)) => {
                        (self.backoff, self.silent_since) = (Backoff::default(), None);
                        return LinkEvent::Received(message);
                    }
                    ended => break ended.err().unwrap_or_else(|| Status::unavailable("it ended the call")),
                },
            }
        };
        let was_answered = self.silent_since.is_none();
        // A standby shows that the cluster is still there.
        self.silent_since = self.silent_since.filter(|_| !is_standby(&status)).or(Some(Instant::now()));
        (self.outbox, self.state) = (None, State::Closed(Some(Box::pin(self.backoff.wait()))));
        LinkEvent::Broken { status, was_answered }
    }

    /// Ends our direction, and returns once the peer has ended its own.
    pub async fn close(&mut self) {
        if self.outbox.take().is_some() {
            while let LinkEvent::Received(_) = self.next().await {}
        }
    }
}

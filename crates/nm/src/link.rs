//! The stream to the RM, opened again after every break.

use anyhow::{Error, anyhow};
use mr_core::text::one_line;
use mr_proto::node_command::Command;
use mr_proto::nodes_client::NodesClient;
use mr_proto::{NodeMessage, node_message};
use mr_rpc::channel::{Backoff, Connection, describe, is_broken};
use mr_rpc::tls::Mismatch;
use mr_rpc::token::Token;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Status};
use tracing::{info, warn};

/// Commands read ahead of the node. Past this, the RM waits.
const MAX_QUEUED_EVENTS: usize = 256;

/// Holds at most an exit for each container, and the heartbeats until a ping times out.
pub type Outbox = mpsc::UnboundedSender<node_message::Message>;

pub enum LinkEvent {
    /// A new stream replaces the last, and needs a registration first.
    Opened(Outbox),
    Command(Command),
    /// The RM will not have this node. Nothing follows.
    Refused(Error),
}

/// Keeps a stream open until the RM refuses it. Once the receiver is closed, the task ends with the
/// current stream.
pub fn open(connection: Connection, rm: String, token: Token) -> (mpsc::Receiver<LinkEvent>, JoinHandle<()>) {
    let (events, receiver) = mpsc::channel(MAX_QUEUED_EVENTS);
    let link = Link { client: mr_rpc::client!(NodesClient, connection), events, is_registered: false };
    (receiver, tokio::spawn(link.keep_open(rm, token)))
}

struct Link {
    client: NodesClient<Connection>,
    events: mpsc::Sender<LinkEvent>,
    /// On the current stream.
    is_registered: bool,
}

impl Link {
    async fn keep_open(mut self, rm: String, token: Token) {
        let (mut backoff, mut is_first_try) = (Backoff::default(), true);
        loop {
            self.is_registered = false;
            let status = self.relay().await.err().unwrap_or_else(|| Status::unavailable("it hung up"));
            if !self.is_registered && !is_broken(&status) {
                return self.emit(LinkEvent::Refused(refusal(&status, &rm, &token))).await;
            }
            if self.events.is_closed() {
                return;
            }
            if !self.is_registered
                && let Some(mismatch) = mr_rpc::tls::mismatch(&rm, &status).await
            {
                let error = match mismatch {
                    Mismatch::Token => refusal(&Status::unauthenticated(""), &rm, &token),
                    Mismatch::Other(cause) => anyhow!("cannot talk to the RM at {rm}: {cause}"),
                };
                return self.emit(LinkEvent::Refused(error)).await;
            }
            let reason = one_line(&describe(&status));
            if self.is_registered {
                warn!(%rm, %reason, "lost the RM; containers keep running until it is back");
                backoff = Backoff::default();
            } else if is_first_try {
                info!(%rm, %reason, "waiting for the RM");
            }
            is_first_try = false;
            backoff.wait().await;
        }
    }

    async fn relay(&mut self) -> Result<(), Status> {
        let (outbox, messages) = mpsc::unbounded_channel();
        self.emit(LinkEvent::Opened(outbox)).await;
        let messages = UnboundedReceiverStream::new(messages).map(|one| NodeMessage { message: Some(one) });
        let mut commands = self.client.join(messages).await?.into_inner();
        while let Some(received) = commands.message().await? {
            if let Some(command) = received.command {
                if !std::mem::replace(&mut self.is_registered, true) {
                    mr_rpc::health::set_serving(true).await;
                }
                self.emit(LinkEvent::Command(command)).await;
            }
        }
        Ok(())
    }

    async fn emit(&self, event: LinkEvent) {
        let _ = self.events.send(event).await;
    }
}

fn refusal(status: &Status, rm: &str, token: &Token) -> Error {
    match status.code() {
        Code::Unauthenticated | Code::PermissionDenied => anyhow!(
            "the RM at {rm} refused the token from {}\n\
             hint: copy the RM's token to this machine, and pass it with --token-file or MR_TOKEN, or give it to `mr-client login --rm {}`",
            token.source(),
            mr_core::text::shell_word(rm)
        ),
        _ if mr_proto::refused_for(status).is_some() => {
            anyhow!("the RM at {rm} refused this node: {}", status.message())
        }
        code => anyhow!(
            "the server at {rm} refused this node ({code:?}): {}\nhint: check that --rm names an mr-rm",
            status.message()
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_token_is_named_by_its_source_and_never_shown() {
        let token = Token::new("0123456789abcdef", "/etc/mr/token").unwrap();
        let message = refusal(&Status::unauthenticated("the token is wrong"), "rm:1", &token).to_string();
        assert!(message.starts_with("the RM at rm:1 refused the token from /etc/mr/token\nhint: "));
        assert!(!message.contains(token.secret()));
    }
}

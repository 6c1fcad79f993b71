//! The stream to the RM, and what a break or a refusal of it means.

use anyhow::{Error, Result, anyhow, bail};
use mr_core::text::one_line;
use mr_proto::node_message::Message;
use mr_proto::nodes_client::NodesClient;
use mr_proto::{Empty, NodeCommand, NodeMessage};
use mr_rpc::channel::{self, describe, is_broken};
use mr_rpc::heartbeat::Heartbeats;
use mr_rpc::link::Link;
use mr_rpc::tls::Mismatch;
use mr_rpc::token::Token;
use tonic::{Code, Status};
use tracing::{info, warn};

pub struct RmLink {
    pub address: String,
    pub token: Token,
    pub stream: Link<NodeMessage, NodeCommand>,
    has_broken: bool,
}

impl RmLink {
    pub fn new(address: String, token: Token) -> Result<Self> {
        let heartbeats = Heartbeats::new(|| NodeMessage { message: Some(Message::Heartbeat(Empty {})) })?;
        let client =
            mr_rpc::client!(NodesClient, heartbeats.on_their_thread(|| channel::connect(&address, &token))?);
        let stream = Link::new(move |messages| {
            let mut client = client.clone();
            async move { client.join(messages).await }
        })
        .with_heartbeats(heartbeats);
        Ok(Self { address, token, stream, has_broken: false })
    }

    pub fn send(&self, message: Message) {
        self.stream.send(NodeMessage { message: Some(message) });
    }

    /// Fails if the RM will not have this node.
    pub async fn on_break(&mut self, status: Status, was_registered: bool) -> Result<()> {
        let (rm, reason, is_first) =
            (&self.address, one_line(&describe(&status)), !std::mem::replace(&mut self.has_broken, true));
        if was_registered {
            warn!(%rm, %reason, "lost the RM; containers keep running until it is back");
            return Ok(());
        } else if !is_broken(&status) {
            return Err(refusal(&status, rm, &self.token));
        }
        match mr_rpc::tls::mismatch(rm, &status).await {
            Some(Mismatch::Token) => return Err(refusal(&Status::unauthenticated(""), rm, &self.token)),
            Some(Mismatch::Other(cause)) => bail!("cannot talk to the RM at {rm}: {cause}"),
            None if is_first => info!(%rm, %reason, "waiting for the RM"),
            None => {}
        }
        Ok(())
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

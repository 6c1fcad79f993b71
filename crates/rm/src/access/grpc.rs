//! The check in front of every gRPC call, which lasts for as long as the call does.

use std::pin::Pin;
use std::task::{Context, Poll};

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use http_body::Frame;
use mr_rpc::auth::{bearer, check_protocol};
use tonic::Status;
use tonic::service::Routes;

use super::{Caller, Permit, Right, identify, right_for};
use crate::rm::Rm;

pub fn guarded(routes: Routes, rm: &Rm) -> Routes {
    routes.into_axum_router().layer(from_fn_with_state(rm.clone(), guard)).into()
}

fn admit(rm: &Rm, request: &Request) -> Result<Option<Permit>, Status> {
    let call = request.uri().path();
    let right = right_for(call);
    if right == Some(Right::Open) {
        return Ok(None);
    }
    let caller = identify(rm, bearer(request.headers())?, &crate::job_log::clip(call))?;
    check_protocol(request.headers())?;
    Permit::new(caller, right.ok_or_else(|| Status::unimplemented("the RM has no such call"))?, call)
        .map(Some)
}

async fn guard(State(rm): State<Rm>, mut request: Request, next: Next) -> Response {
    let permit = match admit(&rm, &request) {
        Ok(Some(permit)) => permit,
        Ok(None) => return next.run(request).await,
        Err(status) => return status.into_http(),
    };
    // A call may have lain in the socket while this RM was frozen, and replaced. These two only look, and tell of the wait.
    if !["/mr.v1.Jobs/Status", "/mr.v1.Jobs/Watch"].contains(&request.uri().path()) {
        rm.wait_to_act().await;
    }
    request.extensions_mut().insert(permit.clone());
    let Caller::User(account) = permit.caller else { return next.run(request).await };
    let end = || -> End {
        let (rm, digest) = (rm.clone(), account.digest.clone());
        Box::pin(async move { rm.accounts.end_of(&digest).await })
    };
    let request = request.map(|body| Body::new(Revocable { body, end: Some(end()), is_answer: false }));
    let response = next.run(request).await;
    response.map(|body| Body::new(Revocable { body, end: Some(end()), is_answer: true }))
}

type End = Pin<Box<dyn Future<Output = Status> + Send>>;

/// A stream of messages that fails once its user's token has stopped working.
struct Revocable {
    body: Body,
    /// None once it has come.
    end: Option<End>,
    is_answer: bool,
}

impl http_body::Body for Revocable {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let Some(end) = &mut self.end else { return Poll::Ready(None) };
        let Poll::Ready(status) = end.as_mut().poll(context) else {
            return Pin::new(&mut self.body).poll_frame(context);
        };
        (self.body, self.end) = (Body::empty(), None);
        if !self.is_answer {
            return Poll::Ready(Some(Err(axum::Error::new(status))));
        }
        let mut trailers = Default::default();
        Poll::Ready(Some(
            status.add_header(&mut trailers).map(|()| Frame::trailers(trailers)).map_err(axum::Error::new),
        ))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

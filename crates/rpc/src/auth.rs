//! The headers on every call, and their check on every service.

use mr_core::ids::JobId;
use mr_proto::PROTOCOL_VERSION;
use tonic::codegen::http::HeaderMap;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::{Request, Status};

use crate::token::{Token, job_named_by};

const AUTHORIZATION: &str = "authorization";
const PROTOCOL: &str = "mr-protocol";

/// Adds the token and the protocol version to each call.
#[derive(Clone)]
pub struct Credentials(pub Token);

impl Interceptor for Credentials {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let mut bearer = AsciiMetadataValue::try_from(format!("Bearer {}", self.0.secret()).as_bytes())
            .map_err(|_| Status::unauthenticated("the token cannot be sent in a header"))?;
        bearer.set_sensitive(true);
        request.metadata_mut().insert(AUTHORIZATION, bearer);
        request.metadata_mut().insert(PROTOCOL, PROTOCOL_VERSION.into());
        Ok(request)
    }
}

/// Who made a call to an NM or an AM. The RM knows users too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    /// Holds the server's own token.
    Owner,
    /// Holds the token derived from it for one job.
    Job(JobId),
}

impl Caller {
    /// Fails on a service that was not put behind a `Gate`.
    pub fn of<T>(request: &Request<T>) -> Result<Self, Status> {
        request.extensions().get().copied().ok_or_else(|| Status::unauthenticated("the call was not checked"))
    }

    pub fn require_owner(self) -> Result<(), Status> {
        match self {
            Self::Owner => Ok(()),
            Self::Job(job) => {
                Err(Status::permission_denied(format!("the token of {job} opens only that job")))
            }
        }
    }

    /// Parses the job id of a request, and checks that the caller may touch that job.
    pub fn require_job(self, id: &str) -> Result<JobId, Status> {
        let job = id.parse::<JobId>().map_err(|error| Status::invalid_argument(error.to_string()))?;
        if self != Self::Job(job) {
            self.require_owner()?;
        }
        Ok(job)
    }
}

/// Lets through only calls with this token or one derived from it, and records the `Caller`.
#[derive(Clone)]
pub struct Gate(pub Token);

impl Gate {
    pub fn identify(&self, presented: &[u8]) -> Option<Caller> {
        if self.0.matches(presented) {
            return Some(Caller::Owner);
        }
        let job = job_named_by(str::from_utf8(presented).ok()?)?;
        self.0.for_job(job).matches(presented).then_some(Caller::Job(job))
    }
}

pub fn bearer(headers: &HeaderMap) -> Result<&[u8], Status> {
    let presented = headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    presented.ok_or_else(|| Status::unauthenticated("the call has no token"))
}

/// A caller that names no version, such as grpcurl, is taken to speak this one.
pub fn check_protocol(headers: &HeaderMap) -> Result<(), Status> {
    if headers
        .get(PROTOCOL)
        .is_some_and(|version| version.as_bytes() != PROTOCOL_VERSION.to_string().as_bytes())
    {
        return Err(mr_proto::refusal(anyhow::anyhow!(
            "the server, mr {}, speaks protocol {PROTOCOL_VERSION} and the caller another\n\
             hint: install the same release everywhere, and build Rust jobs again",
            mr_core::VERSION
        )));
    }
    Ok(())
}

impl Interceptor for Gate {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let headers = request.metadata().as_ref();
        let caller =
            self.identify(bearer(headers)?).ok_or_else(|| Status::unauthenticated("the token is wrong"))?;
        check_protocol(headers)?;
        request.extensions_mut().insert(caller);
        Ok(request)
    }
}

#[cfg(test)]
mod tests {
    use tonic::Code;

    use super::*;

    const JOB: JobId = JobId { cluster: 1, number: 1 };

    fn token(text: &str) -> Token {
        Token::new(text, "a test").unwrap()
    }

    fn present(presented: Token) -> Result<Caller, Code> {
        let request = Credentials(presented).call(Request::new(())).unwrap();
        let checked = Gate(token("thé cluster's own token")).call(request).map_err(|status| status.code())?;
        Ok(Caller::of(&checked).unwrap())
    }

    #[test]
    fn only_the_cluster_token_and_those_derived_from_it_pass() {
        let (right, wrong) = (token("thé cluster's own token"), token("some other cluster's token"));
        let renamed = token(&right.for_job(JOB).secret().replace("_0001", "_0002"));
        assert_eq!(present(right.for_job(JOB)), Ok(Caller::Job(JOB)));
        assert_eq!(present(right), Ok(Caller::Owner));
        for refused in [wrong.for_job(JOB), wrong, renamed] {
            assert_eq!(present(refused), Err(Code::Unauthenticated));
        }
    }

    #[test]
    fn a_job_token_opens_only_its_job() {
        assert_eq!(Caller::Job(JOB).require_job("job_1_0001").unwrap(), JOB);
        assert!(Caller::Job(JOB).require_job("job_1_0002").is_err());
        assert!(Caller::Job(JOB).require_owner().is_err());
    }

    #[test]
    fn another_protocol_is_refused() {
        let own = token("thé cluster's own token");
        let mut request = Credentials(own.clone()).call(Request::new(())).unwrap();
        request.metadata_mut().insert(PROTOCOL, (PROTOCOL_VERSION + 1).into());
        assert!(Gate(own).call(request).unwrap_err().message().contains("same release"));
    }
}

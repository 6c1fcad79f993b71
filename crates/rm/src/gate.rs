//! The RM's check of a call's token. A job's token ends with its job.

use mr_rpc::auth::{Caller, Gate};
use tonic::service::Interceptor;
use tonic::{Request, Status};

use crate::rm::Rm;

#[derive(Clone)]
pub struct LiveGate(pub Rm);

impl Interceptor for LiveGate {
    fn call(&mut self, request: Request<()>) -> Result<Request<()>, Status> {
        let request = Gate(self.0.token.clone()).call(request)?;
        match Caller::of(&request)? {
            Caller::Job(job) if !self.0.lock().jobs.all().contains_key(&job) => {
                Err(Status::permission_denied(format!("{job} has ended, and its token with it")))
            }
            _ => Ok(request),
        }
    }
}

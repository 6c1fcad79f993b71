//! Errors in the shape that YARN's REST API gives them.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;
use tonic::{Code, Status};

#[derive(Debug)]
pub struct Refusal(Status);

impl From<Status> for Refusal {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let (status, exception) = match self.0.code() {
            Code::InvalidArgument => (StatusCode::BAD_REQUEST, "BadRequestException"),
            Code::Unauthenticated => (StatusCode::UNAUTHORIZED, "AuthorizationException"),
            Code::PermissionDenied => (StatusCode::FORBIDDEN, "ForbiddenException"),
            Code::NotFound => (StatusCode::NOT_FOUND, "NotFoundException"),
            Code::Unimplemented => (StatusCode::NOT_IMPLEMENTED, "UnsupportedOperationException"),
            Code::FailedPrecondition => (StatusCode::BAD_GATEWAY, "IOException"),
            Code::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "IOException"),
            _ => (StatusCode::INTERNAL_SERVER_ERROR, "IOException"),
        };
        let body = json!({ "RemoteException": { "exception": exception, "message": self.0.message() } });
        let challenge = (status == StatusCode::UNAUTHORIZED)
            .then_some([(header::WWW_AUTHENTICATE, r#"Basic realm="mr", charset="UTF-8""#)]);
        (status, challenge, [(header::CONTENT_TYPE, "application/json")], body.to_string()).into_response()
    }
}

//! The pages. They hold no data, so anyone may read them.

use axum::Router;
use axum::extract::Path;
use axum::http::header;
use axum::response::{Html, IntoResponse};
use axum::routing::get;
use mr_http::Refusal;
use tonic::Status;

use crate::rm::Rm;

macro_rules! files {
    ($($name:literal),+ $(,)?) => { &[$(($name, include_str!(concat!("ui/", $name)))),+] };
}

const PAGE: &str = include_str!("ui/index.html");
const FILES: &[(&str, &str)] = files![
    "api.js",
    "app.js",
    "cluster.js",
    "dom.js",
    "format.js",
    "icon.svg",
    "job.js",
    "log.js",
    "parts.js",
    "sign-in.js",
    "style.css",
    "tasks.js",
    "timeline-canvas.js",
    "timeline-model.js",
    "timeline.css",
    "timeline.js"
];

pub fn routes() -> Router<Rm> {
    let mut routes = Router::new();
    for path in ["", "/", "/app/{job}", "/app/{job}/", "/app/{job}/logs/{name}"] {
        routes = routes.route(&format!("/cluster{path}"), get(Html(PAGE)));
    }
    routes.route("/cluster/ui/{name}", get(file))
}

async fn file(Path(wanted): Path<String>) -> Result<impl IntoResponse, Refusal> {
    let (name, text) = FILES
        .iter()
        .find(|(name, _)| *name == wanted)
        .ok_or_else(|| Status::not_found("there is no such file"))?;
    let kind = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(([(header::CONTENT_TYPE, kind)], *text))
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_file_of_the_folder_is_served() {
        let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/web/ui")).unwrap();
        assert_eq!(files.count(), super::FILES.len() + 1);
    }
}

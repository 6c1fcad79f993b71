//! The pages. They hold no data, so anyone may read them.

use axum::Router;
use axum::http::header;
use axum::response::Html;
use axum::routing::get;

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
    "timeline-canvas.js",
    "timeline-findings.js",
    "timeline-model.js",
    "timeline.css",
    "timeline.js"
];

pub fn routes() -> Router<Rm> {
    let mut routes = Router::new();
    for path in ["", "/", "/app/{job}", "/app/{job}/", "/app/{job}/logs/{name}"] {
        routes = routes.route(&format!("/cluster{path}"), get(Html(PAGE)));
    }
    for &(name, text) in FILES {
        let kind = match name.rsplit('.').next() {
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/javascript; charset=utf-8",
        };
        routes = routes
            .route(&format!("/cluster/ui/{name}"), get(async move || ([(header::CONTENT_TYPE, kind)], text)));
    }
    routes
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_file_of_the_folder_is_served() {
        let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/web/ui")).unwrap();
        assert_eq!(files.count(), super::FILES.len() + 1);
    }
}

//! One answer to Prometheus, from figures that were just read.

use axum::http::header;
use axum::response::{IntoResponse, Response};
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

const FORMAT: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(&'static str, String)>;

pub struct Metrics(Registry);

impl Metrics {
    /// Every name begins with `prefix`.
    pub fn new(prefix: &str) -> Self {
        let mut metrics = Self(Registry::with_prefix(prefix));
        let release = [(env!("CARGO_PKG_VERSION"), 1)];
        metrics.gauges("build", "Always 1, with the release as a label", "version", release);
        metrics
    }

    pub fn gauge(&mut self, name: &str, help: &str, value: u64) {
        self.0.register(name, help, ConstGauge::new(value.cast_signed()));
    }

    /// One for each value of the label.
    pub fn gauges<'a>(
        &mut self,
        name: &str,
        help: &str,
        label: &'static str,
        rows: impl IntoIterator<Item = (&'a str, u64)>,
    ) {
        let family = Family::<Labels, Gauge>::default();
        for (text, value) in rows {
            family.get_or_create(&vec![(label, text.into())]).set(value.cast_signed());
        }
        self.0.register(name, help, family);
    }

    /// The name gets the ending `_total`.
    pub fn counter(&mut self, name: &str, help: &str, value: u64) {
        self.0.register(name, help, ConstCounter::new(value));
    }

    pub fn counters<'a>(
        &mut self,
        name: &str,
        help: &str,
        label: &'static str,
        rows: impl IntoIterator<Item = (&'a str, u64)>,
    ) {
        let family = Family::<Labels, Counter>::default();
        for (text, value) in rows {
            family.get_or_create(&vec![(label, text.into())]).inc_by(value);
        }
        self.0.register(name, help, family);
    }
}

impl IntoResponse for Metrics {
    fn into_response(self) -> Response {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.0).expect("a string takes any write");
        ([(header::CONTENT_TYPE, FORMAT)], text).into_response()
    }
}

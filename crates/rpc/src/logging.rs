//! Daemons' logs: one line an event, on stderr.

use std::io::{self, IsTerminal};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(clap::ValueEnum, Clone, Copy, Debug, Default)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

/// `RUST_LOG` takes a level, or a list such as `info,mr_rm=debug`.
fn filter(typed: &str) -> Targets {
    match typed.parse::<Targets>().ok().filter(|_| !typed.is_empty()) {
        None => Targets::new().with_default(Level::INFO).with_target("tokio_postgres", Level::WARN),
        // A mistyped level reads as a module's name, and must not hide errors.
        Some(targets) if targets.default_level().is_none() => targets.with_default(Level::WARN),
        Some(targets) => targets,
    }
}

pub fn init(format: LogFormat) {
    let filter = filter(&std::env::var("RUST_LOG").unwrap_or_default());
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(filter).init();
}

/// Whether a line is one of our own in the text format, at the level INFO.
pub fn is_routine(line: &str) -> bool {
    line.contains("Z  INFO ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warnings_show_unless_a_level_hides_them() {
        let shows =
            |typed| [Level::WARN, Level::INFO].map(|level| filter(typed).would_enable("mr_rm", &level));
        assert_eq!(["", "mr_rm=debug", "a=b=c"].map(shows), [[true, true]; 3]);
        assert_eq!(["WARN", "warning", "mr_nm=debug"].map(shows), [[true, false]; 3]);
        assert_eq!(["error", "off"].map(shows), [[false, false]; 2]);
    }
}

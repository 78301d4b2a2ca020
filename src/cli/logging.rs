//! The log, on standard error: lines of text, or one JSON object a line.

use std::fmt::Debug;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;

use super::output;
use crate::deployment::{Deployment, Role};
use crate::error::Error;
use crate::{redact, telemetry, text};

static ERRORS_ARE_LOGGED: AtomicBool = AtomicBool::new(false);

struct Lines {
    json: bool,
    timed: bool,
    /// Many tenants' gateways may write to one log.
    scope: Option<String>,
}

#[derive(Default)]
struct Fields(Map<String, Value>);

pub fn start(deployment: &Deployment, role: Role) {
    let (serves, json) = (role != Role::Command, deployment.telemetry.json_logs);
    let level = deployment.log_level.unwrap_or(if serves { LevelFilter::INFO } else { LevelFilter::WARN });
    let scope = (serves && !deployment.scope.is_local()).then(|| deployment.scope.to_string());
    // Only muaz's own events, since libraries' can hold whole requests; and the lines of a server's output that were skipped.
    let noise = if level >= LevelFilter::DEBUG { LevelFilter::DEBUG } else { LevelFilter::OFF };
    let targets = Targets::new().with_target("muaz", level).with_target("rmcp::transport::async_rw", noise);
    tracing_subscriber::registry().with(Lines { json, timed: serves || json, scope }).with(targets).init();
    ERRORS_ARE_LOGGED.store(json && level >= LevelFilter::ERROR, Ordering::Relaxed);
    telemetry::configure(deployment, if role == Role::Hub { "muaz-hub" } else { "muaz" });
}

/// Says why the command failed, in the log's format.
pub fn report(error: &Error) {
    if ERRORS_ARE_LOGGED.load(Ordering::Relaxed) {
        tracing::error!(code = text::spelling(error.code), "{error}");
    } else {
        output::report(error);
    }
}

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (mut fields, level) = (Fields::default(), event.metadata().level());
        event.record(&mut fields);
        let Fields(mut fields) = fields;
        let about = [
            ("request_id", telemetry::request_id()),
            ("trace_id", telemetry::trace_id()),
            ("scope", self.scope.clone()),
        ];
        fields.extend(about.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into()))));
        let time = format!("{:.6}", jiff::Timestamp::now());
        let line = if self.json {
            fields.shift_insert(0, "timestamp".into(), time.into());
            fields.shift_insert(1, "level".into(), level.as_str().into());
            Value::Object(fields).to_string()
        } else {
            let time = if self.timed { format!("{time} ") } else { String::new() };
            let message = fields.shift_remove("message").unwrap_or_default();
            let rest: String = fields.iter().map(|(name, value)| format!(" {name}={value}")).collect();
            format!("{time}{level} {}{rest}", message.as_str().unwrap_or_default().trim())
        };
        output::aside(&output::printable(&line));
    }
}

/// Values are scrubbed before they are quoted, which would hide a secret from the scrubber.
impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().into(), redact::scrub(value.into()).into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.insert(field.name().into(), value.into());
    }
}

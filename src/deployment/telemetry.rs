//! The log's format, and where traces and metrics go. OpenTelemetry's SDK reads its other variables itself.

use url::Url;

use super::environment::Reader;

#[derive(Clone)]
pub struct Telemetry {
    pub json_logs: bool,
    traces: Route,
    metrics: Route,
}

#[derive(Clone, Copy, Debug)]
pub enum Signal {
    Traces,
    Metrics,
}

#[derive(Clone)]
pub struct Route {
    pub endpoint: Option<Url>,
    /// Whatever `config.yaml` says.
    pub off: bool,
}

impl Telemetry {
    pub(super) fn read(vars: &mut Reader) -> Self {
        let disabled = vars.raw("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let base = if disabled { None } else { vars.parse("OTEL_EXPORTER_OTLP_ENDPOINT", parse_endpoint) };
        let mut route = |signal: Signal, exporter: &str, endpoint: &str| {
            let is_other = |names: &str| !names.is_empty() && !names.split(',').any(|name| name.trim() == "otlp");
            let off = disabled || vars.raw(exporter).is_some_and(is_other);
            let own = if off { None } else { vars.parse(endpoint, parse_endpoint) };
            Route { endpoint: own.or_else(|| Some(signal.under(base.as_ref()?))), off }
        };
        Self {
            traces: route(Signal::Traces, "OTEL_TRACES_EXPORTER", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"),
            metrics: route(Signal::Metrics, "OTEL_METRICS_EXPORTER", "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT"),
            json_logs: vars.choice("MUAZ_LOG_FORMAT", &[("text", false), ("json", true)]).unwrap_or(false),
        }
    }

    pub fn route(&self, signal: Signal) -> &Route {
        match signal {
            Signal::Traces => &self.traces,
            Signal::Metrics => &self.metrics,
        }
    }
}

impl Signal {
    /// Its address at a collector that takes every signal.
    pub fn under(self, base: &Url) -> Url {
        let name = match self {
            Self::Traces => "traces",
            Self::Metrics => "metrics",
        };
        let mut url = base.clone();
        url.set_path(&format!("{}/v1/{name}", base.path().trim_end_matches('/')));
        url
    }
}

fn parse_endpoint(value: &str) -> Result<Url, &'static str> {
    Url::parse(value)
        .ok()
        .filter(super::is_web_address)
        .ok_or("must be an address such as http://collector:4318; credentials go in OTEL_EXPORTER_OTLP_HEADERS")
}

//! Histograms, gauges and counters. Each is a static, made at its first value, and feeds Prometheus and OTLP alike.

use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex, OnceLock};

use opentelemetry::{KeyValue, metrics as otlp};
use prometheus_client::encoding::{EncodeLabel, EncodeLabelSet, LabelSetEncoder, prometheus_text};
use prometheus_client::metrics::family::{Family, MetricConstructor};
use prometheus_client::metrics::{counter, gauge, histogram};
use prometheus_client::registry::{Metric, Registry};

use super::export;
use crate::error::lock;

/// Users name agents, models and tools, so a metric's series must have an end. The rest share one.
const MAX_SERIES: usize = 1000;
const SECONDS: &[f64] = &[0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0];
const TOKENS: &[f64] = &[16.0, 64.0, 256.0, 1024.0, 4096.0, 16_384.0, 65_536.0, 262_144.0, 1_048_576.0];

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(Mutex::default);

/// Under OpenTelemetry's names.
pub(super) type Labels = Vec<(&'static str, Cow<'static, str>)>;

pub struct Histogram {
    name: &'static str,
    help: &'static str,
    unit: &'static str,
    buckets: &'static [f64],
    series: AtomicUsize,
    scraped: OnceLock<Family<Series, histogram::Histogram, Buckets>>,
    exported: OnceLock<otlp::Histogram<f64>>,
}

pub struct Gauge {
    name: &'static str,
    help: &'static str,
    scraped: OnceLock<gauge::Gauge>,
    exported: OnceLock<otlp::Gauge<i64>>,
}

pub struct Counter {
    name: &'static str,
    help: &'static str,
    scraped: OnceLock<counter::Counter>,
    exported: OnceLock<otlp::Counter<u64>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Series(Labels);

#[derive(Clone)]
struct Buckets(&'static [f64]);

impl Histogram {
    pub const fn seconds(name: &'static str, help: &'static str) -> Self {
        Self::new(name, help, "s", SECONDS)
    }

    pub(super) const fn tokens(name: &'static str, help: &'static str) -> Self {
        Self::new(name, help, "{token}", TOKENS)
    }

    const fn new(name: &'static str, help: &'static str, unit: &'static str, buckets: &'static [f64]) -> Self {
        Self {
            name,
            help,
            unit,
            buckets,
            series: AtomicUsize::new(0),
            scraped: OnceLock::new(),
            exported: OnceLock::new(),
        }
    }

    pub(super) fn record(&self, value: f64, labels: Labels) {
        let family = self.scraped.get_or_init(|| {
            let name = format!("{}{}", self.name, if self.unit == "s" { "_seconds" } else { "" });
            register(&name, self.help, Family::new_with_constructor(Buckets(self.buckets)))
        });
        let mut series = Series(labels);
        let known = family.get(&series).map(|histogram| histogram.observe(value)).is_some();
        if !known {
            if self.series.fetch_add(1, Ordering::Relaxed) >= MAX_SERIES {
                series.0 = vec![("otel.metric.overflow", "true".into())];
            }
            family.get_or_create(&series).observe(value);
        }
        if let Some(meter) = export::meter() {
            let exported = self.exported.get_or_init(|| {
                let histogram = meter.f64_histogram(self.name).with_description(self.help);
                histogram.with_unit(self.unit).with_boundaries(self.buckets.into()).build()
            });
            exported.record(value, &attributes(&series.0));
        }
    }
}

impl Gauge {
    pub const fn new(name: &'static str, help: &'static str) -> Self {
        Self { name, help, scraped: OnceLock::new(), exported: OnceLock::new() }
    }

    pub fn add(&self, change: i64) {
        self.set(self.scraped.get().map_or(0, gauge::Gauge::get) + change);
    }

    pub fn set(&self, value: i64) {
        self.scraped.get_or_init(|| register(self.name, self.help, gauge::Gauge::default())).set(value);
        if let Some(meter) = export::meter() {
            let build = || meter.i64_gauge(self.name).with_description(self.help).build();
            self.exported.get_or_init(build).record(value, &[]);
        }
    }
}

impl Counter {
    pub const fn new(name: &'static str, help: &'static str) -> Self {
        Self { name, help, scraped: OnceLock::new(), exported: OnceLock::new() }
    }

    pub fn add(&self, count: u64) {
        self.scraped.get_or_init(|| register(self.name, self.help, counter::Counter::default())).inc_by(count);
        if let Some(meter) = export::meter() {
            let build = || meter.u64_counter(self.name).with_description(self.help).build();
            self.exported.get_or_init(build).add(count, &[]);
        }
    }
}

fn register<M: Metric + Clone>(name: &str, help: &str, metric: M) -> M {
    lock(&REGISTRY).register(name.replace('.', "_"), help, metric.clone());
    metric
}

pub(super) fn attributes(labels: &Labels) -> Vec<KeyValue> {
    let attribute = |(key, value): &(&'static str, Cow<'static, str>)| match value.parse::<i64>() {
        Ok(number) if key.ends_with("status_code") => KeyValue::new(*key, number),
        _ => KeyValue::new(*key, value.clone()),
    };
    labels.iter().map(attribute).collect()
}

/// Everything so far, in Prometheus's text format.
pub(super) fn scrape() -> String {
    let mut text = String::new();
    // Writing to a string does not fail.
    let _ = prometheus_text::encode(&mut text, &lock(&REGISTRY));
    text
}

/// One metric's series have much the same names, which are most of the bytes.
impl Hash for Series {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.iter().for_each(|(_, value)| state.write(value.as_bytes()));
    }
}

impl EncodeLabelSet for Series {
    fn encode(&self, encoder: &mut LabelSetEncoder) -> fmt::Result {
        self.0.iter().try_for_each(|(key, value)| (key.replace('.', "_"), &**value).encode(encoder.encode_label()))
    }
}

impl MetricConstructor<histogram::Histogram> for Buckets {
    fn new_metric(&self) -> histogram::Histogram {
        histogram::Histogram::new(self.0.iter().copied())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_name_stays_a_label_and_series_have_an_end() {
        static NAMED: Histogram = Histogram::seconds("test.named", "Test");
        NAMED.record(1.0, vec![("the.name", "a\"} 1\nb\\".into())]);
        (0..MAX_SERIES + 4).for_each(|n| NAMED.record(1.0, vec![("the.name", n.to_string().into())]));
        let text = scrape();
        assert!(text.contains(r#"test_named_seconds_count{the_name="a\"} 1\nb\\"} 1"#));
        assert!(text.contains(r#"test_named_seconds_count{otel_metric_overflow="true"} 5"#));
        assert_eq!(text.matches("test_named_seconds_count").count(), MAX_SERIES + 1);
    }
}

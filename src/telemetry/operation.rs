//! One timed piece of work: a value in a histogram, and a span where traces are exported.

use std::borrow::Cow;
use std::fmt::Arguments;
use std::time::Instant;

use futures_util::FutureExt as _;
use opentelemetry::trace::{FutureExt, SpanKind, Status, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue, Value};

use super::export;
use super::measures::{Gauge, Histogram, Labels, attributes};
use crate::error::{Code, Error, Result};
use crate::text;

/// Recorded when it is dropped; as `cancelled`, unless it was told how it ended.
pub struct Operation {
    pub(super) context: Context,
    pub(super) labels: Labels,
    pub(super) failure: Option<Cow<'static, str>>,
    /// Otherwise any span in `context` is an outer operation's.
    pub(super) has_span: bool,
    histogram: &'static Histogram,
    running: Option<&'static Gauge>,
    began: Instant,
}

impl Operation {
    pub fn internal(name: &'static str, histogram: &'static Histogram) -> Self {
        Self::begin(format_args!("{name}"), SpanKind::Internal, histogram, Labels::new())
    }

    pub(super) fn begin(name: Arguments, kind: SpanKind, histogram: &'static Histogram, labels: Labels) -> Self {
        let mut operation = Self::untraced(histogram, labels);
        if let Some(tracer) = export::tracer() {
            let span = tracer.span_builder(name.to_string()).with_kind(kind).start(tracer);
            (operation.context, operation.has_span) = (operation.context.with_span(span), true);
        }
        operation
    }

    pub(super) fn untraced(histogram: &'static Histogram, labels: Labels) -> Self {
        let (context, failure) = (Context::current(), Some("cancelled".into()));
        Self { context, labels, failure, has_span: false, histogram, running: None, began: Instant::now() }
    }

    pub(super) fn counted_in(mut self, gauge: &'static Gauge) -> Self {
        self.running.insert(gauge).add(1);
        self
    }

    /// An attribute with too many values for a metric, which only the span gets.
    pub(super) fn note<V: Into<Value>>(&self, key: &'static str, value: impl FnOnce() -> V) {
        if self.has_span {
            self.context.span().set_attribute(KeyValue::new(key, value()));
        }
    }

    /// An attribute with few values, for the span and the metric.
    pub fn label(mut self, key: &'static str, value: impl Into<Cow<'static, str>>) -> Self {
        self.labels.push((key, value.into()));
        self
    }

    /// Operations that `work` begins are this one's children.
    pub fn within<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        work.with_context(self.context.clone())
    }

    /// Runs `work` within it, and ends with it.
    pub fn watch<T>(self, work: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
        self.within(work).inspect(|outcome| self.end(outcome.as_ref().err().map(|error| error.code)))
    }

    /// Only the code is kept, since a message may quote the user.
    pub fn end(mut self, failure: Option<Code>) {
        self.failure = failure.map(|code| text::spelling(code).into());
    }

    /// Ends a tool's call, whose result may itself be a failure.
    pub fn end_call(mut self, is_error: Result<bool, &Error>) {
        match is_error {
            Ok(is_error) => self.failure = is_error.then(|| "tool_error".into()),
            Err(error) => self.end(Some(error.code)),
        }
    }
}

impl Drop for Operation {
    fn drop(&mut self) {
        let (mut labels, failed) = (std::mem::take(&mut self.labels), self.failure.is_some());
        labels.extend(self.failure.take().map(|failure| ("error.type", failure)));
        if self.has_span {
            let span = self.context.span();
            span.set_attributes(attributes(&labels));
            if failed {
                span.set_status(Status::error(""));
            }
            span.end();
        }
        self.histogram.record(self.began.elapsed().as_secs_f64(), labels);
        self.running.inspect(|gauge| gauge.add(-1));
    }
}

pub(super) fn is_recording(context: &Context) -> bool {
    context.has_active_span() && context.span().is_recording()
}

//! Request ids, traces and metrics. Nothing here is given a prompt, an argument, a result or an error's text.
//!
//! An [`Operation`] is timed once, and that one measure serves Prometheus and OTLP. Spans, threads and timers exist
//! only once there is somewhere to export to and something worth tracing has begun.

mod export;
mod http;
mod measures;
mod operation;

use opentelemetry::Context;
use opentelemetry::trace::{FutureExt, SpanKind};
use uuid::Uuid;

pub use self::export::{configure, finish, follow};
pub use self::http::{
    metrics, name_route, name_routes, observe, propagate, request_id, resume, suspend, trace_id, traceparent,
};
pub use self::measures::{Counter, Gauge, Histogram};
pub use self::operation::Operation;
use crate::error::Result;

const OPERATION: &str = "gen_ai.operation.name";

static TURNS: Histogram = Histogram::seconds("gen_ai.invoke_agent.duration", "Turns");
static RUNNING: Gauge = Gauge::new("muaz.turns.running", "Turns that are running");
static MODEL_CALLS: Histogram = Histogram::seconds("gen_ai.client.operation.duration", "Model calls, with retries");
static TOKENS: Histogram = Histogram::tokens("gen_ai.client.token.usage", "Tokens of each model call");
static TOOL_CALLS: Histogram = Histogram::seconds("gen_ai.execute_tool.duration", "Tool calls");
static STORE_CALLS: Histogram = Histogram::seconds("db.client.operation.duration", "Store calls");

/// Keeps the current request's id and trace in work that goes on in another task.
pub fn carry<F: Future>(work: F) -> impl Future<Output = F::Output> {
    work.with_current_context()
}

pub fn turn(agent: &str, session: Uuid) -> Operation {
    let labels = vec![(OPERATION, "invoke_agent".into()), ("gen_ai.agent.name", agent.to_owned().into())];
    let turn = Operation::begin(format_args!("invoke_agent {agent}"), SpanKind::Internal, &TURNS, labels);
    turn.note("gen_ai.conversation.id", || session.to_string());
    turn.counted_in(&RUNNING)
}

pub fn model_call(provider: &'static str, model: &str) -> Operation {
    let labels = vec![
        (OPERATION, "chat".into()),
        ("gen_ai.provider.name", provider.into()),
        ("gen_ai.request.model", model.to_owned().into()),
    ];
    Operation::begin(format_args!("chat {model}"), SpanKind::Client, &MODEL_CALLS, labels)
}

/// What a model call used. `input` includes what was read from the cache, and written to it.
pub fn tokens(call: &Operation, input: u64, output: u64, (cache_read, cache_write): (u64, u64)) {
    if input == 0 && output == 0 {
        return;
    }
    for (kind, count) in [("input", input), ("output", output)] {
        let mut labels = call.labels.clone();
        labels.push(("gen_ai.token.type", kind.into()));
        TOKENS.record(count as f64, labels);
    }
    call.note("gen_ai.usage.input_tokens", || input.cast_signed());
    call.note("gen_ai.usage.output_tokens", || output.cast_signed());
    call.note("gen_ai.usage.cache_read.input_tokens", || cache_read.cast_signed());
    call.note("gen_ai.usage.cache_write.input_tokens", || cache_write.cast_signed());
}

/// `name` is that of a tool that exists, never one that a model or a client made up.
pub fn tool_call(name: &str) -> Operation {
    let labels = vec![(OPERATION, "execute_tool".into()), ("gen_ai.tool.name", name.to_owned().into())];
    Operation::begin(format_args!("execute_tool {name}"), SpanKind::Internal, &TOOL_CALLS, labels)
}

/// It has a span only inside a trace, so that polling begins none.
pub fn store_call<T>(name: &'static str, call: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
    let labels = vec![("db.system.name", export::store_name().into()), ("db.operation.name", name.into())];
    let operation = if Context::map_current(operation::is_recording) {
        Operation::begin(format_args!("{name}"), SpanKind::Client, &STORE_CALLS, labels)
    } else {
        Operation::untraced(&STORE_CALLS, labels)
    };
    operation.watch(call)
}

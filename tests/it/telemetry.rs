//! Request ids, JSON logs, Prometheus, and OTLP as a collector decodes it.

use std::sync::{Arc, Mutex};

use axum::routing::post;
use bytes::Bytes;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use reqwest::Method;
use rustix::process::Signal;

use crate::connectors::remote::Remote;
use crate::connectors::scripted::register;
use crate::support::*;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const CALLER: &str = "b7ad6b7169203331";
/// In everything that a user or a model writes.
const PRIVATE: &str = "zebrafinch";

#[derive(Clone, Default)]
struct Collector {
    url: String,
    received: Arc<Mutex<Vec<(String, http::HeaderMap, Bytes)>>>,
}

impl Collector {
    async fn start() -> Self {
        let collector = Self::default();
        let received = collector.received.clone();
        let take = async move |uri: http::Uri, headers: http::HeaderMap, body: Bytes| {
            received.lock().unwrap().push((uri.path().into(), headers, body));
        };
        Self { url: serve(axum::Router::new().fallback(post(take))).await, ..collector }
    }

    fn bodies(&self, path: &str) -> Vec<Bytes> {
        let received = self.received.lock().unwrap();
        received.iter().filter(|(at, ..)| at.starts_with(path)).map(|(.., body)| body.clone()).collect()
    }

    /// Each with its resource's attributes after its own.
    fn spans(&self) -> Vec<Span> {
        let batches =
            self.bodies("/v1/traces").into_iter().map(|body| ExportTraceServiceRequest::decode(body).unwrap());
        let mut spans = Vec::new();
        for group in batches.flat_map(|batch| batch.resource_spans) {
            for mut span in group.scope_spans.into_iter().flat_map(|scope| scope.spans) {
                span.attributes.extend(group.resource.clone().unwrap().attributes);
                spans.push(span);
            }
        }
        spans
    }

    /// The count and the sum of a histogram's series, in the last export.
    fn histogram(&self, name: &str, (key, value): (&str, &str)) -> (u64, f64) {
        let batch = ExportMetricsServiceRequest::decode(self.bodies("/v1/metrics").pop().unwrap()).unwrap();
        let scopes = batch.resource_metrics.into_iter().flat_map(|group| group.scope_metrics);
        let metric = scopes.flat_map(|scope| scope.metrics).find(|metric| metric.name == name).expect(name);
        let Some(Data::Histogram(histogram)) = metric.data else { panic!("{name} is no histogram") };
        let point = histogram.data_points.iter().find(|point| attribute(&point.attributes, key) == value).expect(key);
        (point.count, point.sum.unwrap())
    }

    fn assert_no_content(&self) {
        let everything = self.bodies("/").concat();
        assert!(!everything.is_empty());
        assert_lacks(String::from_utf8_lossy(&everything), PRIVATE);
    }
}

fn attribute(attributes: &[KeyValue], key: &str) -> Value {
    match attributes.iter().find(|pair| pair.key == key).and_then(|pair| pair.value.clone()?.value) {
        Some(any_value::Value::StringValue(text)) => text.into(),
        Some(any_value::Value::IntValue(number)) => number.into(),
        _ => Value::Null,
    }
}

/// The span of this name in the test's trace, and then its ancestors.
fn lineage<'a>(spans: &'a [Span], name: &str) -> Vec<&'a Span> {
    let first = spans.iter().find(|span| span.name == name && hex::encode(&span.trace_id) == TRACE).expect(name);
    let parent = |child: &&Span| {
        spans.iter().find(|span| span.span_id == child.parent_span_id && span.trace_id == child.trace_id)
    };
    std::iter::successors(Some(first), parent).collect()
}

fn names<'a>(spans: &[&'a Span]) -> Vec<&'a str> {
    spans.iter().map(|span| span.name.as_str()).collect()
}

fn traced(request: reqwest::RequestBuilder) -> reqwest::RequestBuilder {
    request.header("traceparent", format!("00-{TRACE}-{CALLER}-01")).header("tracestate", format!("note={PRIVATE}"))
}

async fn stop(mut gateway: Gateway) {
    gateway.signal(Signal::TERM);
    assert_eq!(gateway.exit_code().await, Some(0));
}

/// A turn in which `tool` succeeds, a read fails, and the model makes a tool up.
async fn busy_turn(home: &Home, request: reqwest::RequestBuilder, tool: (&str, Value)) {
    home.model.script([calls([tool, ("read_file", json!({"path": PRIVATE})), (PRIVATE, json!({}))]), says(PRIVATE)]);
    let events = Events::of(traced(request).json(&json!({"text": PRIVATE}))).await.end().await;
    assert_eq!((events.status(), &events.all("tool_result")[0]["is_error"]), ("completed", &json!(false)));
}

async fn with_connector() -> (Home, Remote) {
    let (home, remote) = (Home::new().await, Remote::start().await);
    register(&home, [json!({"name": "r", "url": remote.url})]);
    home.agent("starter", "tools: {mcp: {r: auto}}");
    (home, remote)
}

fn last_call(remote: &Remote) -> Value {
    remote.state().heard.iter().rfind(|message| message["method"] == "tools/call").unwrap().clone()
}

#[tokio::test]
async fn a_turn_is_one_trace_into_its_connector_and_both_outputs_have_the_same_measures() {
    let ((home, remote), collector) = (with_connector().await, Collector::start().await);
    let home = home
        .with("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url)
        .with("OTEL_EXPORTER_OTLP_HEADERS", "x-team=seven")
        .with("OTEL_SERVICE_NAME", "assistant");
    let gateway = home.gateway().await;
    let session = gateway.session().await;
    busy_turn(&home, gateway.request(Method::POST, &format!("{session}/messages")), ("r__act", json!({"q": PRIVATE})))
        .await;
    for path in [format!("{session}/files/{PRIVATE}?{PRIVATE}"), format!("/{PRIVATE}")] {
        assert_eq!(gateway.call(&format!("GET {path}"), Value::Null).await.0, 404);
    }
    gateway.get("/readyz").await;
    assert_eq!(client().get(format!("{}/metrics", gateway.url)).send().await.unwrap().status(), 401);
    let scraped = gateway.request(Method::GET, "/metrics").send().await.unwrap().text().await.unwrap();
    stop(gateway).await;

    let spans = collector.spans();
    let route = "POST /api/sessions/{id}/messages";
    let call = lineage(&spans, "execute_tool r/act");
    assert_eq!(names(&call), ["execute_tool r/act", "invoke_agent starter", route]);
    assert_eq!(hex::encode(&call[2].parent_span_id), CALLER);
    assert_eq!(attribute(&call[1].attributes, "gen_ai.conversation.id"), session.rsplit('/').next().unwrap());
    assert_eq!(attribute(&call[2].attributes, "http.response.status_code"), 200);
    assert_eq!(attribute(&call[2].attributes, "service.name"), "assistant");
    let parent = json!(format!("00-{TRACE}-{}-01", hex::encode(&call[0].span_id)));
    let heard = last_call(&remote);
    assert_eq!([&heard["params"]["_meta"]["traceparent"], &heard["traceparent_header"]], [&parent; 2]);
    assert_eq!(names(&lineage(&spans, "chat mock"))[1..], ["invoke_agent starter", route]);
    assert_eq!(names(&lineage(&spans, "sessions.append")).last(), Some(&route));
    assert_eq!(attribute(&lineage(&spans, "execute_tool read_file")[0].attributes, "error.type"), "NOT_FOUND");
    assert!(spans.iter().any(|span| attribute(&span.attributes, "gen_ai.usage.input_tokens") == 100));
    assert_eq!(attribute(&lineage(&spans, "chat mock")[0].attributes, "gen_ai.usage.cache_write.input_tokens"), 0);
    assert!(spans.iter().all(|span| !span.name.contains("readyz")));
    assert!(!home.model.last().headers.contains_key("traceparent"));
    assert!(collector.received.lock().unwrap().iter().all(|(_, headers, _)| headers["x-team"] == "seven"));
    collector.assert_no_content();

    assert_eq!(collector.histogram("gen_ai.client.token.usage", ("gen_ai.token.type", "input")), (2, 200.0));
    assert_eq!(collector.histogram("gen_ai.client.operation.duration", ("gen_ai.request.model", "mock")).0, 2);
    let model = r#"gen_ai_operation_name="chat",gen_ai_provider_name="openai_compatible",gen_ai_request_model="mock""#;
    assert_has(&scraped, &format!("gen_ai_client_token_usage_sum{{{model},gen_ai_token_type=\"input\"}} 200"));
    assert_has(&scraped, &format!("gen_ai_client_operation_duration_seconds_count{{{model}}} 2\n"));
    assert_has(&scraped, r#"gen_ai_agent_name="starter",muaz_turn_status="completed"} 1"#);
    assert_has(&scraped, "\nmuaz_turns_running 0\n");
    assert_lacks(&scraped, PRIVATE);
}

#[tokio::test]
async fn an_outside_agents_call_is_traced_from_its_message_to_the_connector() {
    let ((home, remote), collector) = (with_connector().await, Collector::start().await);
    home.ok("mcp discover r").await;
    home.ok("mcp enable r/*").await;
    let gateway = home.with("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url).gateway().await;
    let params = json!({"name": "r__act", "arguments": {"q": PRIVATE}, "_meta": {"traceparent": format!("00-{TRACE}-{CALLER}-01")}});
    let request = gateway.request(Method::POST, "/mcp/direct").header("accept", "application/json, text/event-stream");
    let request = request.json(&json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}));
    assert_has(request.send().await.unwrap().text().await.unwrap(), "act ran");
    stop(gateway).await;
    let spans = collector.spans();
    let call = lineage(&spans, "execute_tool r/act")[0];
    assert_eq!(hex::encode(&call.parent_span_id), CALLER);
    assert_has(&last_call(&remote)["traceparent_header"], &hex::encode(&call.span_id));
    collector.assert_no_content();
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn unconfigured_it_starts_no_thread_and_config_yaml_turns_it_on_without_a_restart() {
    let ((home, remote), collector) = (with_connector().await, Collector::start().await);
    let gateway = home.gateway().await;
    let turn = async || {
        let request = gateway.request(Method::POST, &format!("{}/messages", gateway.session().await));
        busy_turn(&home, request, ("r__act", json!({}))).await;
        let threads = std::fs::read_dir(format!("/proc/{}/task", gateway.pid())).unwrap();
        let names = threads.filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("comm")).ok());
        names.filter(|name| name.starts_with("OpenTelemetry")).count()
    };
    assert_eq!(turn().await, 0);
    assert_eq!(last_call(&remote)["traceparent_header"], format!("00-{TRACE}-{CALLER}-01"));
    home.ok(&format!("config set telemetry.otlp_endpoint {}", collector.url)).await;
    assert_eq!(turn().await, 2);
    stop(gateway).await;
    assert_eq!(collector.spans().iter().filter(|span| span.name == "invoke_agent starter").count(), 1);
}

#[tokio::test]
async fn only_the_operator_configures_a_hosted_process_and_can_turn_each_signal_off() {
    let (home, collector) = (Home::hosted("team").await, Collector::start().await);
    let exported = async |home: Home| {
        home.model.script([says("ok")]);
        home.ok("run hi").await;
        let mut paths: Vec<String> = collector.received.lock().unwrap().drain(..).map(|(path, ..)| path).collect();
        paths.sort();
        paths
    };
    assert_has(home.fails(&format!("config set telemetry.otlp_endpoint {}", collector.url)).await, "telemetry");
    home.write("state.scopes/team/config.yaml", format!("telemetry: {{otlp_endpoint: '{}'}}", collector.url));
    assert_eq!(exported(home.clone()).await, [""; 0]);
    let home = home.with("OTEL_EXPORTER_OTLP_ENDPOINT", &format!("{}/otlp/", collector.url));
    assert_eq!(exported(home.clone()).await, ["/otlp/v1/metrics", "/otlp/v1/traces"]);
    assert_eq!(exported(home.with("OTEL_TRACES_EXPORTER", "none")).await, ["/otlp/v1/metrics"]);
    let own = home.with("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &format!("{}/spans", collector.url));
    assert_eq!(exported(own.with("OTEL_METRICS_EXPORTER", "none")).await, ["/spans"]);
    assert_eq!(exported(home.with("OTEL_SDK_DISABLED", "true")).await, [""; 0]);
    assert_has(home.with("OTEL_EXPORTER_OTLP_ENDPOINT", "collector:4318").fails("run hi").await, "OTLP_ENDPOINT: must");
}

#[tokio::test]
async fn a_collector_that_refuses_or_hangs_fails_no_turn() {
    let home = Home::new().await;
    let refusing = serve(axum::Router::new()).await;
    let hanging = serve(axum::Router::new().fallback(std::future::pending::<()>)).await;
    for (url, warning) in [(refusing, "/v1/traces answered 404"), (hanging, "")] {
        home.model.script([says("ok")]);
        let ran = home.with("OTEL_EXPORTER_OTLP_ENDPOINT", &url).run("run hi", "").await;
        assert_eq!((ran.code, ran.stdout.as_str()), (0, "ok\n"));
        assert_has(ran.stderr, warning);
    }
}

#[tokio::test]
async fn json_lines_name_their_request_and_hide_a_secret_that_needs_quoting() {
    let home = Home::new().await.with("MUAZ_LOG_FORMAT", "json");
    home.profile("type: openai-compatible, api_key: '${KEY}'");
    let gateway = home.with("KEY", "sk-\"quoted\\key").with("MUAZ_LOG", "debug").gateway().await;
    let id_of = async |request: reqwest::RequestBuilder| {
        let response = request.send().await.unwrap();
        let id = response.headers()["x-request-id"].to_str().unwrap().to_owned();
        response.bytes().await.map(|_| id).unwrap()
    };
    let health = || gateway.request(Method::GET, "/healthz");
    assert_ne!(id_of(health()).await, id_of(health().header("host", "refused.example")).await);
    assert_eq!(id_of(health().header("x-request-id", "not \"an\" id")).await.len(), 16);

    home.model.script([Reply::json(500, json!({"error": {"message": "bad\nkey sk-\"quoted\\key"}})), says("ok")]);
    let request = gateway.request(Method::POST, &format!("{}/messages", gateway.session().await));
    assert_eq!(id_of(traced(request).header("x-request-id", "proxy-7").json(&json!({"text": "hi"}))).await, "proxy-7");
    eventually("the retry is logged", async || gateway.log().contains("trying profile")).await;
    let log = gateway.log();
    let lines: Vec<Value> =
        log.lines().filter(|line| line.starts_with('{')).map(|line| serde_json::from_str(line).unwrap()).collect();
    let retry = lines.iter().find(|line| line["level"] == "INFO").unwrap();
    assert_eq!([&retry["request_id"], &retry["trace_id"]], ["proxy-7", TRACE]);
    assert_has(&retry["message"], "[hidden]");
    assert_lacks(&log, "quoted");
    assert!(lines.iter().any(|line| line["route"] == "/api/sessions" && line["status"] == 201), "{log}");
    let failure: Value = serde_json::from_str(&home.fails("models remove nothing").await).unwrap();
    assert_eq!([&failure["level"], &failure["code"]], ["ERROR", "NOT_FOUND"]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn one_trace_runs_from_the_hub_to_a_tool_call_with_no_user_content() {
    use crate::hub::{deployment, hub, with_shell};

    let collector = Collector::start().await;
    let home = deployment().await.with("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url).with("MUAZ_LOG_FORMAT", "json");
    let server = hub(&home.with("MUAZ_LOG", "debug"), "").await;
    let user = with_shell(&server, "first").await;
    let request = user.request(Method::POST, &format!("{}/messages", user.session().await));
    let command = json!({"command": format!("echo {PRIVATE}; ! env | grep OTEL_")});
    busy_turn(&home, request.header("x-request-id", "proxy-7"), ("shell", command)).await;
    let logged = |line: &str| line.contains(r#""request_id":"proxy-7""#) && line.contains(r#""scope":"user:first""#);
    eventually("the tenant's log names the request", async || server.log().lines().any(logged)).await;
    stop(server).await;

    let spans = collector.spans();
    let call = lineage(&spans, "execute_tool shell");
    assert_eq!(
        names(&call),
        ["execute_tool shell", "invoke_agent starter", "POST /api/sessions/{id}/messages", "POST"]
    );
    let of = |key| call.iter().map(|span| attribute(&span.attributes, key)).collect::<Value>();
    assert_eq!(of("service.name"), json!(["muaz", "muaz", "muaz", "muaz-hub"]));
    assert_eq!(of("muaz.scope"), json!(["user:first", "user:first", "user:first", null]));
    assert_eq!(of("muaz.request.id"), json!([null, null, "proxy-7", "proxy-7"]));
    assert_eq!(hex::encode(&call[3].parent_span_id), CALLER);
    assert_eq!(lineage(&spans, "chat mock").last(), call.last());
    collector.assert_no_content();
}

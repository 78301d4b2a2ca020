//! OTLP over HTTP. The SDK batches on two threads of its own, and hands each batch back to the runtime to send.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use opentelemetry::metrics::{Meter, MeterProvider};
use opentelemetry::trace::TracerProvider;
use opentelemetry::{Key, KeyValue};
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{ExporterBuildError, MetricExporter, SpanExporter, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};
use tokio::runtime::Handle;
use url::Url;

use crate::deployment::{Deployment, Scope, Signal, StoreLocation, Telemetry};
use crate::egress::{self, Egress, Reach};
use crate::error::{Code, Result, lock};
use crate::redact;

const SEND_TIMEOUT: Duration = Duration::from_secs(10);
/// With the gateway's eight seconds to drain, this stays inside a container's ten.
const LAST_SEND: Duration = Duration::from_secs(1);

static SETUP: OnceLock<Setup> = OnceLock::new();
static PIPELINE: OnceLock<Option<Pipeline>> = OnceLock::new();

struct Setup {
    variables: Telemetry,
    /// From `config.yaml`, where it may change at any time.
    setting: Mutex<Option<Url>>,
    egress: Egress,
    service: &'static str,
    scope: Scope,
    store: &'static str,
}

struct Pipeline {
    traces: SdkTracerProvider,
    metrics: SdkMeterProvider,
    tracer: SdkTracer,
    meter: Meter,
}

/// Notes what the operator asked for, and starts nothing.
pub fn configure(deployment: &Deployment, service: &'static str) {
    SETUP.get_or_init(|| Setup {
        variables: deployment.telemetry.clone(),
        setting: Mutex::default(),
        egress: Egress::new(deployment.proxies.clone()),
        service,
        scope: deployment.scope.clone(),
        store: match deployment.store {
            StoreLocation::Files(_) => "fs",
            StoreLocation::Memory => "memory",
            StoreLocation::MongoDb(_) => "mongodb",
            StoreLocation::DynamoDb { .. } => "aws.dynamodb",
        },
    });
}

/// Takes the effective `telemetry.otlp_endpoint`, each time that the settings are read.
pub fn follow(endpoint: Option<&Url>) {
    SETUP.get().inspect(|setup| *lock(&setup.setting) = endpoint.cloned());
}

/// Sends what is left, if anything was ever exported.
pub async fn finish() {
    let Some(Some(pipeline)) = PIPELINE.get() else { return };
    let traces = tokio::task::spawn_blocking(|| pipeline.traces.shutdown());
    let metrics = tokio::task::spawn_blocking(|| pipeline.metrics.shutdown());
    let _ = tokio::time::timeout(LAST_SEND, async { tokio::join!(traces, metrics) }).await;
}

pub(super) fn store_name() -> &'static str {
    SETUP.get().map_or("", |setup| setup.store)
}

/// Exporting starts here, so a command that serves no request and takes no turn never pays for it.
pub(super) fn tracer() -> Option<&'static SdkTracer> {
    let setup = SETUP.get().filter(|setup| setup.wants(Signal::Traces) || setup.wants(Signal::Metrics))?;
    let start = || Pipeline::start(setup).inspect_err(|error| tracing::warn!("telemetry is off: {error}")).ok();
    PIPELINE.get_or_init(start).as_ref().filter(|_| setup.wants(Signal::Traces)).map(|pipeline| &pipeline.tracer)
}

pub(super) fn meter() -> Option<&'static Meter> {
    PIPELINE.get()?.as_ref().map(|pipeline| &pipeline.meter)
}

impl Setup {
    fn wants(&self, signal: Signal) -> bool {
        let route = self.variables.route(signal);
        !route.off && (route.endpoint.is_some() || lock(&self.setting).is_some())
    }

    /// The variables come before the setting.
    fn destination(&self, signal: Signal) -> Option<(Url, Reach)> {
        let route = Some(self.variables.route(signal)).filter(|route| !route.off)?;
        let users = || lock(&self.setting).as_ref().map(|base| (signal.under(base), Reach::Private));
        route.endpoint.clone().map(|url| (url, Reach::Operator)).or_else(users)
    }

    fn resource(&self) -> Resource {
        let mut own = vec![
            KeyValue::new("service.name", self.service),
            KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
            KeyValue::new("service.instance.id", uuid::Uuid::new_v4().to_string()),
        ];
        own.extend((!self.scope.is_local()).then(|| KeyValue::new("muaz.scope", self.scope.to_string())));
        // What OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES say comes first.
        let given = Resource::builder().build();
        let is_unset = |key: &Key| given.get(key).is_none_or(|value| value.as_str().starts_with("unknown_service"));
        Resource::builder().with_attributes(own.into_iter().filter(|pair| is_unset(&pair.key))).build()
    }
}

impl Pipeline {
    fn start(setup: &'static Setup) -> Result<Self, ExporterBuildError> {
        let courier = |signal| Courier { signal, runtime: Handle::current(), failing: AtomicBool::new(false) };
        let spans = SpanExporter::builder().with_http().with_http_client(courier(Signal::Traces)).build()?;
        let values = MetricExporter::builder().with_http().with_http_client(courier(Signal::Metrics)).build()?;
        let resource = setup.resource();
        let traces = SdkTracerProvider::builder().with_resource(resource.clone()).with_batch_exporter(spans).build();
        let metrics = SdkMeterProvider::builder().with_resource(resource).with_periodic_exporter(values).build();
        Ok(Self { tracer: traces.tracer("muaz"), meter: metrics.meter("muaz"), traces, metrics })
    }
}

/// Takes the SDK's requests to wherever their signal goes now, through muaz's one client.
#[derive(Debug)]
struct Courier {
    signal: Signal,
    runtime: Handle,
    failing: AtomicBool,
}

#[async_trait]
impl HttpClient for Courier {
    async fn send_bytes(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, HttpError> {
        let Some((setup, (url, reach))) = SETUP.get().and_then(|setup| Some((setup, setup.destination(self.signal)?)))
        else {
            return Ok(http::Response::default());
        };
        let place = redact::url(&url);
        let outcome = self.runtime.spawn(send(&setup.egress, url, reach, request)).await?;
        let failure = match &outcome {
            Ok(response) if response.status().is_success() => None,
            Ok(response) => Some(format!("{place} answered {}", response.status())),
            Err(error) => Some(error.to_string()),
        };
        // Said once for each outage.
        if let (false, Some(cause)) = (self.failing.swap(failure.is_some(), Ordering::Relaxed), failure) {
            tracing::warn!(
                "telemetry is not getting through: {cause}; muaz sends OTLP over HTTP, usually to port 4318"
            );
        }
        Ok(outcome?)
    }
}

async fn send(egress: &Egress, url: Url, reach: Reach, batch: http::Request<Bytes>) -> Result<http::Response<Bytes>> {
    let (head, body) = batch.into_parts();
    let mut request = reqwest::Request::new(head.method, url);
    (*request.headers_mut(), *request.body_mut()) = (head.headers, Some(body.into()));
    *request.timeout_mut() = Some(SEND_TIMEOUT);
    let response = egress.send(request, reach).await?;
    let mut answer = http::Response::builder().status(response.status());
    if let Some(wait) = response.headers().get(http::header::RETRY_AFTER) {
        answer = answer.header(http::header::RETRY_AFTER, wait);
    }
    let (body, _) = egress::read_capped(response, 64 << 10).await?;
    answer.body(body.into()).map_err(|error| Code::Internal.error(error))
}

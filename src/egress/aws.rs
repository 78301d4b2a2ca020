//! The AWS SDK's configuration, with its requests sent through [`Egress`].

use std::fmt;
use std::time::Duration;

use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::{ConfigLoader, Region};
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;

use super::{Egress, Reach};

/// AWS's usual chain for region and credentials. It is the operator's, so it may ask the metadata service.
pub fn loader(egress: &Egress) -> ConfigLoader {
    aws_config::from_env().http_client(client(egress))
}

/// One named profile's credentials. In the usual chain, keys in the environment would come first.
pub fn profile(egress: &Egress, name: &str, region: Region) -> ProfileFileCredentialsProvider {
    let config = ProviderConfig::without_region().with_region(Some(region)).with_http_client(client(egress));
    ProfileFileCredentialsProvider::builder().configure(&config).profile_name(name).build()
}

fn client(egress: &Egress) -> SharedHttpClient {
    let egress = egress.clone();
    http_client_fn(move |settings, _| {
        let timeout = settings.read_timeout().map(|read| read + settings.connect_timeout().unwrap_or_default());
        SharedHttpConnector::new(Connector { egress: egress.clone(), timeout })
    })
}

struct Connector {
    egress: Egress,
    timeout: Option<Duration>,
}

impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Egress")
    }
}

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let (egress, timeout) = (self.egress.clone(), self.timeout);
        HttpConnectorFuture::new(async move {
            let request = request.try_into_http1x().map_err(|error| ConnectorError::user(error.into()))?;
            let request = request.map(|body| body.bytes().unwrap_or_default().to_vec());
            let mut request =
                reqwest::Request::try_from(request).map_err(|error| ConnectorError::user(error.into()))?;
            *request.timeout_mut() = timeout;
            let response = egress.send(request, Reach::Operator).await;
            let response = http::Response::from(response.map_err(|error| ConnectorError::io(error.into()))?);
            HttpResponse::try_from(response.map(SdkBody::from_body_1_x))
                .map_err(|error| ConnectorError::other(error.into(), None))
        })
    }
}

//! Bedrock's region and SigV4 signature, from AWS's usual chain.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use aws_config::ConfigLoader;
use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use tokio::sync::Mutex;
use url::Url;

use crate::egress::{aws, sensitive_header};
use crate::error::{Code, Error, Result, causes};
use crate::redact;
use crate::services::Services;
use crate::settings::models::{Model, bedrock_url};

/// Credentials are kept this long at most, and never this close to their expiry.
const MARGIN: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Signer {
    /// By AWS profile, with the time until which they are used.
    credentials: Mutex<HashMap<Option<String>, (Credentials, SystemTime)>>,
}

impl Signer {
    pub async fn endpoint(&self, services: &Services, model: &Model) -> Result<Url> {
        match &services.deployment.bedrock_endpoint {
            Some(url) => Ok(url.clone()),
            None => bedrock_url(&region(services, model).await?),
        }
    }

    pub async fn sign(&self, services: &Services, model: &Model, request: &mut reqwest::Request) -> Result<()> {
        let failed =
            |error: &dyn std::error::Error| Code::Internal.error(format_args!("cannot sign: {}", causes(error)));
        let region = region(services, model).await?;
        let identity = self.credentials(services, model, &region).await?.into();
        let params =
            SigningParams::builder().identity(&identity).region(&region).name("bedrock").time(SystemTime::now());
        let params = params.settings(SigningSettings::default()).build().map_err(|error| failed(&error))?;
        let headers = request.headers().iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let body = SignableBody::Bytes(request.body().and_then(reqwest::Body::as_bytes).unwrap_or_default());
        let signed = SignableRequest::new(request.method().as_str(), request.url().as_str(), headers, body)
            .and_then(|signable| sign(signable, &params.into()))
            .map_err(|error| failed(&error))?;
        for header in signed.into_parts().0.into_parts().0 {
            request.headers_mut().insert(header.name(), sensitive_header(header.name(), header.value())?);
        }
        Ok(())
    }

    async fn credentials(&self, services: &Services, model: &Model, region: &str) -> Result<Credentials> {
        let (mut known, now) = (self.credentials.lock().await, SystemTime::now());
        if let Some((credentials, _)) = known.get(&model.profile.profile).filter(|(_, until)| now < *until) {
            return Ok(credentials.clone());
        }
        let region = aws_config::Region::new(region.to_owned());
        let provider = match &model.profile.profile {
            Some(name) => Some(SharedCredentialsProvider::new(aws::profile(&services.egress, name, region))),
            None => aws::loader(&services.egress).region(region).load().await.credentials_provider(),
        };
        let provider = provider.ok_or_else(|| no_credentials("there is no provider"))?;
        let credentials = provider.provide_credentials().await.map_err(|error| no_credentials(&causes(&error)))?;
        credentials.session_token().into_iter().chain([credentials.secret_access_key()]).for_each(redact::remember);
        let until = credentials.expiry().map_or(now + MARGIN, |expiry| (expiry - MARGIN).min(now + MARGIN));
        known.insert(model.profile.profile.clone(), (credentials.clone(), until));
        Ok(credentials)
    }
}

fn loader(services: &Services, model: &Model) -> ConfigLoader {
    model.profile.profile.iter().fold(aws::loader(&services.egress), ConfigLoader::profile_name)
}

async fn region(services: &Services, model: &Model) -> Result<String> {
    let region = match &model.profile.region {
        Some(region) => Some(region.clone()),
        None => loader(services, model).no_credentials().load().await.region().map(ToString::to_string),
    };
    let region =
        region.ok_or_else(|| Code::InvalidSettings.error("there is no region").hint("set `region` or AWS_REGION"))?;
    // The region also names the host of STS, which is sent the operator's identity.
    bedrock_url(&region).map(|_| region)
}

fn no_credentials(cause: &str) -> Error {
    Code::CredentialMissing
        .error(format_args!("no AWS credentials were found: {cause}"))
        .hint("sign in to AWS, or give the profile a Bedrock key as `api_key`")
}

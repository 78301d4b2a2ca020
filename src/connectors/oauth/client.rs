//! OAuth's requests, under the same rules as the connector's own: the addresses come from the server.

use std::time::Duration;

use rmcp::transport::auth::{OAuthHttpClient, OAuthHttpClientFuture, OAuthHttpRedirectPolicy, OAuthHttpRequest};
use url::{Url, form_urlencoded};

use super::SignIn;
use crate::connectors::entry::is_on_this_machine;
use crate::egress::{Reach, read_capped};
use crate::error::{Code, Result};
use crate::secrets::Author;

const TIMEOUT: Duration = Duration::from_secs(15);

pub struct Client {
    pub sign_in: SignIn,
    /// The `resource` that was authorized. rmcp keeps the one that it discovered only in memory, so a later
    /// process would otherwise ask for a token for the connector's plain address.
    pub resource: Option<String>,
}

impl Client {
    fn admit(&self, url: &Url) -> Result<Reach> {
        let SignIn { settings, author, .. } = &self.sign_in;
        let reach = settings.admit_url("connector", url)?;
        match author {
            Author::Operator => Ok(Reach::Private),
            _ if url.scheme() == "https" || (is_on_this_machine(url) && is_on_this_machine(&self.sign_in.url)) => {
                Ok(reach)
            }
            _ => Err(Code::Forbidden.error(format_args!("{} is not HTTPS", crate::redact::url(url)))),
        }
    }

    fn with_resource(&self, form: Vec<u8>) -> Vec<u8> {
        let Some(resource) = &self.resource else { return form };
        let pairs = form_urlencoded::parse(&form)
            .map(|(name, value)| if name == "resource" { (name, resource.into()) } else { (name, value) });
        form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish().into()
    }
}

impl OAuthHttpClient for Client {
    fn execute(&self, asked: OAuthHttpRequest) -> OAuthHttpClientFuture<'_> {
        let exchange = async move {
            let request = reqwest::Request::try_from(asked.request.map(|body| self.with_resource(body)))?;
            let egress = &self.sign_in.services.egress;
            let response = match asked.redirect_policy {
                OAuthHttpRedirectPolicy::Follow => egress.follow(request, |url| self.admit(url)).await?,
                _ => {
                    let reach = self.admit(request.url())?;
                    egress.send(request, reach).await?
                }
            };
            let mut answer = http::Response::new(Vec::new());
            (*answer.status_mut(), *answer.headers_mut()) = (response.status(), response.headers().clone());
            // A probe of the connector itself may be answered with a stream that never ends.
            if !answer
                .headers()
                .get("content-type")
                .is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"))
            {
                *answer.body_mut() = read_capped(response, 1 << 20).await?.0;
            }
            Ok(answer)
        };
        Box::pin(async { tokio::time::timeout(TIMEOUT, exchange).await? })
    }
}

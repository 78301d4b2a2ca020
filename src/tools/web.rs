//! The guardrails on every request that a web tool makes, and `fetch_webpage`.

use std::time::Duration;

use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use http::{HeaderValue, Method, StatusCode};
use reqwest::Request;
use url::Url;

use super::{Access, MAX_OUTPUT_BYTES, Output, html};
use crate::egress::{Egress, Reach, read_capped};
use crate::error::{Code, Error, Result, blocking};
use crate::settings::config::{PageFormat, WebTools};
use crate::{redact, text};

const TIMEOUT: Duration = Duration::from_secs(30);
/// However high `max_response_bytes` is set.
const MAX_DOWNLOAD_BYTES: usize = 64 << 20;
const CHROME: &str =
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/156.0.0.0 Safari/537.36";

pub struct Download {
    pub url: Url,
    pub status: StatusCode,
    pub media_type: Option<mime::Mime>,
    pub text: String,
    /// The limit at which it stopped, if it did.
    pub cut_at: Option<usize>,
}

pub async fn download(egress: &Egress, access: &Access, mut request: Request) -> Result<Download> {
    let rules = &access.settings.web_tools;
    let agent = HeaderValue::from_str(rules.user_agent.as_deref().unwrap_or(CHROME));
    let agent = agent.map_err(|_| Code::InvalidSettings.error("`web_tools.user_agent` cannot be sent as a header"))?;
    request.headers_mut().insert(USER_AGENT, agent);
    let admit = |url: &Url| {
        access.chain().try_fold(Reach::Private, |reach, access| Ok(reach.min(admit(&access.settings.web_tools, url)?)))
    };
    let fetch = async {
        let response = egress.follow(request, admit).await.map_err(|error| match error {
            Error { code: Code::Forbidden, hint: None, .. }
                if !rules.allow_private_hosts && error.message.contains(" address") =>
            {
                error.hint("see `web_tools.allow_private_hosts`")
            }
            error => error,
        })?;
        let (url, status) = (response.url().clone(), response.status());
        let media_type: Option<mime::Mime> =
            response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.parse().ok());
        let limit = rules.max_response_bytes.get().min(MAX_DOWNLOAD_BYTES);
        let (body, cut) = read_capped(response, limit).await?;
        let charset = media_type.as_ref().and_then(|media_type| media_type.get_param(mime::CHARSET));
        let encoding = charset.and_then(|label| encoding_rs::Encoding::for_label(label.as_str().as_bytes()));
        let text = encoding.unwrap_or(encoding_rs::UTF_8).decode(&body).0.into();
        Ok(Download { url, status, media_type, text, cut_at: cut.then_some(limit) })
    };
    let late = |_| Code::Network.error(format_args!("the site did not answer in {} seconds", TIMEOUT.as_secs()));
    tokio::time::timeout(TIMEOUT, fetch).await.map_err(late)?
}

fn admit(rules: &WebTools, url: &Url) -> Result<Reach> {
    let listed = rules.allowlist_only || !rules.allowed_urls.is_empty();
    let broken = if rules.denied_urls.iter().any(|glob| glob.covers(url)) {
        "it is in `web_tools.denied_urls`"
    } else if listed && !rules.allowed_urls.iter().any(|glob| glob.admits(url)) {
        "it is not in `web_tools.allowed_urls`"
    } else if rules.https_only && url.scheme() != "https" {
        "`web_tools.https_only` is on"
    } else {
        return Ok(if rules.allow_private_hosts { Reach::Private } else { Reach::Public });
    };
    Err(Code::Forbidden.error(format_args!("{} is refused: {broken}", redact::url(url))))
}

pub async fn fetch_webpage(egress: &Egress, access: &Access, url: &str, format: Option<PageFormat>) -> Result<Output> {
    let url =
        Url::parse(url.trim()).map_err(|error| Error::invalid(format_args!("`url` is not a whole URL: {error}")))?;
    let mut request = Request::new(Method::GET, url);
    request.headers_mut().insert(ACCEPT, HeaderValue::from_static("text/html,text/markdown,text/*;q=0.9,*/*;q=0.5"));
    let Download { url, status, media_type, text: body, cut_at } = download(egress, access, request).await?;
    if !status.is_success() {
        return Err(Code::Network.error(format_args!("{} answered with HTTP {status}", redact::url(&url))));
    }

    let rules = &access.settings.web_tools;
    let (format, essence) =
        (format.unwrap_or(rules.default_format), media_type.as_ref().map_or("text/html", mime::Mime::essence_str));
    let content = match essence {
        "text/html" | "application/xhtml+xml" => blocking(move || html::main_content(&body, &url, format)).await?,
        "application/pdf" => return Err(Error::invalid("the page is a PDF, not text")),
        _ if body.contains('\0') => return Err(Error::invalid(format_args!("the page is {essence}, not text"))),
        _ => body,
    };
    let limit = rules.max_content_chars.get().min(MAX_OUTPUT_BYTES / 4);
    let mut shown = text::head(&content, limit).to_owned();
    if shown.len() < content.len() {
        shown += &format!("\n[cut at {limit} characters]");
    }
    shown.extend(cut_at.map(|bytes| format!("\n[the download stopped at {bytes} bytes]")));
    Ok(shown.into())
}

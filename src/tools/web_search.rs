//! `web_search`, on DuckDuckGo, Brave or SearXNG.

use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderValue, Method, StatusCode};
use reqwest::Request;
use serde_json::Value;
use url::{Url, form_urlencoded};

use super::web::{Download, download};
use super::{Access, Output, html};
use crate::egress::sensitive_header;
use crate::error::{Code, Error, Result};
use crate::secrets::Author;
use crate::services::Services;
use crate::settings::config::SearchProvider;
use crate::text;

const RESULTS: usize = 10;

struct Hit {
    title: String,
    url: String,
    snippet: String,
}

pub async fn search(services: &Services, access: &Access, query: &str) -> Result<Output> {
    // Brave's limits, which are the lowest of the three.
    if !(1..=400).contains(&query.trim().chars().count()) || query.split_whitespace().count() > 50 {
        return Err(Error::invalid("a query has 1 to 400 characters, and at most 50 words"));
    }
    let hits = match access.settings.web_search.provider {
        SearchProvider::DuckDuckGo => duckduckgo(services, access, query).await?,
        SearchProvider::Brave => brave(services, access, query).await?,
        SearchProvider::SearXng => searxng(services, access, query).await?,
    };
    let shown = hits.iter().take(RESULTS).enumerate().map(|(at, hit)| {
        format!("{}. {}\n{}\n{}", at + 1, text::one_line(&hit.title, 200), hit.url, text::one_line(&hit.snippet, 500))
    });
    Ok(if hits.is_empty() { "No results".into() } else { shown.collect::<Vec<_>>().join("\n\n") }.into())
}

async fn duckduckgo(services: &Services, access: &Access, query: &str) -> Result<Vec<Hit>> {
    let mut request = request(access, Method::POST, Some("https://html.duckduckgo.com"), "html/", &[])?;
    // A word that begins with `!` would redirect to another site.
    let words: Vec<&str> = query.split_whitespace().map(|word| word.trim_start_matches('!')).collect();
    request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
    *request.body_mut() =
        Some(form_urlencoded::Serializer::new(String::new()).append_pair("q", &words.join(" ")).finish().into());
    let answer = download(&services.egress, access, request).await?;

    let page = html::parse(&answer.text)?;
    let understood = page.select("#links, .no-results").exists();
    if answer.status != StatusCode::OK || page.select("#challenge-form").exists() || !understood {
        return Err(Code::Network
            .error(format_args!("DuckDuckGo blocked the search (HTTP {})", answer.status.as_u16()))
            .hint("try later, or set `web_search.provider` to brave or searxng"));
    }
    let hit = |result: dom_query::Selection| {
        let link = result.select("h2 a");
        let url = answer.url.join(&link.attr("href")?).ok()?;
        let wrapped = url.query_pairs().find(|(name, _)| name == "uddg" && url.path() == "/l/");
        let url = wrapped.map_or_else(|| url.to_string(), |(_, target)| target.into());
        Some(Hit { title: link.text().into(), url, snippet: result.select(".result__snippet").text().into() })
    };
    Ok(page.select("#links .web-result").iter().filter_map(hit).collect())
}

async fn brave(services: &Services, access: &Access, query: &str) -> Result<Vec<Hit>> {
    let template = access.settings.web_search.api_key.as_deref();
    let template = template.ok_or_else(|| Code::CredentialMissing.error("Brave needs `web_search.api_key`"))?;
    let key = services.vault.expand(template, Author::User).await?;
    let parameters = [("q", query), ("count", "10"), ("text_decorations", "false")];
    let mut request =
        request(access, Method::GET, Some("https://api.search.brave.com"), "res/v1/web/search", &parameters)?;
    request.headers_mut().insert("x-subscription-token", sensitive_header("`web_search.api_key`", key.expose())?);
    request.headers_mut().insert(ACCEPT, HeaderValue::from_static("application/json"));
    let answer = json("Brave", &download(&services.egress, access, request).await?)?;
    Ok(hits(&answer["web"]["results"], "description"))
}

async fn searxng(services: &Services, access: &Access, query: &str) -> Result<Vec<Hit>> {
    let request = request(access, Method::GET, None, "search", &[("q", query), ("format", "json")])?;
    let answer = download(&services.egress, access, request).await?;
    if answer.status == StatusCode::FORBIDDEN {
        return Err(Code::Network
            .error("SearXNG refused the search")
            .hint("add `json` to `search.formats` in its settings"));
    }
    let answer = json("SearXNG", &answer)?;
    let (hits, silent) = (hits(&answer["results"], "content"), &answer["unresponsive_engines"]);
    if hits.is_empty() && silent.get(0).is_some() {
        return Err(Code::Network.error(format_args!("SearXNG's engines did not answer: {silent}")));
    }
    Ok(hits)
}

/// A request for `path` under the configured or usual base URL, which may already end in that path.
fn request(
    access: &Access,
    method: Method,
    usual: Option<&str>,
    path: &str,
    parameters: &[(&str, &str)],
) -> Result<Request> {
    let base = access.settings.web_search.base_url.clone().or_else(|| Url::parse(usual?).ok());
    let mut url = base.ok_or_else(|| Code::InvalidSettings.error("SearXNG needs `web_search.base_url`"))?;
    let prefix = url.path().trim_end_matches('/');
    let prefix = prefix.strip_suffix(&format!("/{}", path.trim_end_matches('/'))).unwrap_or(prefix);
    url.set_path(&format!("{prefix}/{path}"));
    if !parameters.is_empty() {
        url.query_pairs_mut().extend_pairs(parameters);
    }
    Ok(Request::new(method, url))
}

fn json(engine: &str, answer: &Download) -> Result<Value> {
    serde_json::from_str(&answer.text).ok().filter(|_| answer.status.is_success()).ok_or_else(|| {
        let body = text::one_line(&crate::redact::scrub(answer.text.clone()), 300);
        Code::Network.error(format_args!("{engine} answered with HTTP {}: {body}", answer.status.as_u16()))
    })
}

fn hits(results: &Value, snippet: &str) -> Vec<Hit> {
    let field = |result: &Value, name: &str| result[name].as_str().unwrap_or_default().to_owned();
    let hit = |result: &Value| Hit {
        title: field(result, "title"),
        url: field(result, "url"),
        snippet: field(result, snippet),
    };
    results.as_array().into_iter().flatten().map(hit).collect()
}

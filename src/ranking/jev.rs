//! The `jev` ranker: TypeSafe AI's Jev Choice.
//!
//! Probabilities cannot be compared between questions. So a catalog too large for one is asked in batches,
//! whose leaders go on to the next stage, and only the last question decides.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use http::{Method, StatusCode, header};
use reqwest::Request;
use serde_json::{Map, Value, json};
use url::Url;

use super::{CANDIDATES, Ranking, Verdict};
use crate::connectors::Tool;
use crate::egress::{Reach, read_capped, retry_after, sensitive_header};
use crate::error::{Code, Error, Result};
use crate::redact::Secret;
use crate::services::Services;
use crate::settings::Settings;

use crate::text;

const SECRET: &str = "jev";
/// No tool's id, since those have a slash.
const NONE: &str = "none";
/// Of the 255 options, one is [`NONE`].
const MAX_TOOLS: usize = 254;
/// Under the limit of 32,000 tokens for most text. A batch that overflows even so is halved.
const MAX_BYTES: usize = 80_000;
const MAX_STAGES: usize = 5;
const SIDE_BY_SIDE: usize = 8;
/// A tool less likely than this is no candidate.
const FLOOR: f64 = 0.02;
/// The lead in probability that makes a clear choice.
const LEAD: f64 = 0.4;
const TIMEOUT: Duration = Duration::from_secs(10);
const RETRIES: u32 = 2;

pub struct Jev<'a> {
    services: &'a Services,
    url: Url,
    key: Secret,
}

/// One question's answer: the likeliest tools first, by their place on the shelf.
struct Answer {
    tools: Vec<(usize, f64)>,
    none: f64,
}

impl<'a> Jev<'a> {
    pub async fn required(services: &'a Services, settings: &Settings) -> Result<Self> {
        let url = endpoint(services, settings).map_err(|error| error.within("the `jev` ranker"))?;
        let missing = || Code::CredentialMissing.error("the `jev` ranker has no key").hint("run `muaz secret set jev`");
        Ok(Self { services, url, key: services.vault.get(SECRET).await?.ok_or_else(missing)? })
    }

    pub async fn if_available(services: &'a Services, settings: &Settings) -> Result<Option<Self>> {
        let Ok(url) = endpoint(services, settings) else { return Ok(None) };
        Ok(services.vault.get(SECRET).await?.map(|key| Self { services, url, key }))
    }

    pub async fn rank(&self, tools: &[Arc<Tool>], task: &str, context: &str) -> Result<Ranking> {
        let state = &if context.is_empty() { json!({"task": task}) } else { json!({"task": task, "context": context}) };
        let mut field: Vec<usize> = (0..tools.len()).collect();
        for _ in 0..MAX_STAGES {
            let batches = batches(tools, &field, MAX_BYTES.saturating_sub(task.len() + context.len()));
            let asked: Vec<_> = batches.iter().map(|batch| self.ask(tools, batch, state)).collect();
            let answers: Vec<Answer> = stream::iter(asked).buffered(SIDE_BY_SIDE).try_concat().await?;
            if answers.len() <= 1 {
                return Ok(answers
                    .first()
                    .map_or(Ranking { verdict: Verdict::NoMatch, best: Vec::new() }, Answer::judge));
            }
            field = answers.iter().flat_map(|answer| answer.leaders().take(answer.tools.len().div_ceil(2))).collect();
        }
        Err(failed(format_args!("the descriptions are too long to compare in {MAX_STAGES} stages")))
    }

    /// One answer, or one for each part if the batch has to be split.
    fn ask<'b>(
        &'b self,
        tools: &'b [Arc<Tool>],
        batch: &'b [usize],
        state: &'b Value,
    ) -> BoxFuture<'b, Result<Vec<Answer>>> {
        Box::pin(async move {
            let options = batch.iter().map(|at| (tools[*at].id.clone(), tools[*at].description().into()));
            let criteria: Map<String, Value> =
                options.chain([(NONE.into(), "None of these tools does the task".into())]).collect();
            let question = json!({"type": "choice", "instructions": "Which tool does the task?", "criteria": criteria});
            let (status, reply) =
                self.post(&json!({"model": "jev-latest", "state": state, "questions": {"tool": question}})).await?;
            let detail = || text::one_line(&reply["detail"].to_string(), 300);
            match (status, reply["answers"]["tool"]["probabilities"].as_object()) {
                (StatusCode::OK, Some(chances)) => {
                    let chance = |option: &str| chances.get(option).and_then(Value::as_f64).unwrap_or_default();
                    let mut tools: Vec<(usize, f64)> = batch.iter().map(|at| (*at, chance(&tools[*at].id))).collect();
                    tools.sort_by(|a, b| b.1.total_cmp(&a.1));
                    Ok(vec![Answer { tools, none: chance(NONE) }])
                }
                (StatusCode::OK, None) => Err(failed("its answer has no probabilities")),
                _ if reply["detail"]["error_type"] == "max_tokens_exceeded" => {
                    if let [at] = batch {
                        return Err(failed(format_args!(
                            "the task with the description of `{}` is too long",
                            tools[*at].id
                        )));
                    }
                    let (left, right) = batch.split_at(batch.len() / 2);
                    Ok(self
                        .ask(tools, left, state)
                        .await?
                        .into_iter()
                        .chain(self.ask(tools, right, state).await?)
                        .collect())
                }
                (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => Err(Code::CredentialMissing
                    .error(format_args!("Jev refused the key: {}", detail()))
                    .hint("run `muaz secret set jev`")),
                _ => Err(failed(format_args!("HTTP {}: {}", status.as_u16(), detail()))),
            }
        })
    }

    async fn post(&self, body: &Value) -> Result<(StatusCode, Value)> {
        let mut attempt = 0;
        loop {
            let mut request = Request::new(Method::POST, self.url.clone());
            request.headers_mut().extend([
                (header::AUTHORIZATION, sensitive_header("Authorization", &format!("Bearer {}", self.key.expose()))?),
                (header::CONTENT_TYPE, header::HeaderValue::from_static("application/json")),
            ]);
            (*request.body_mut(), *request.timeout_mut()) = (Some(text::to_json(body).into()), Some(TIMEOUT));
            let response =
                self.services.egress.send(request, Reach::Private).await.map_err(|error| error.within("Jev"))?;
            let (status, wait) = (response.status(), retry_after(response.headers()));
            let wait = wait.unwrap_or(Duration::from_millis(500 << attempt));
            if attempt == RETRIES
                || wait > TIMEOUT
                || !(matches!(status.as_u16(), 408 | 429) || status.is_server_error())
            {
                return Ok((
                    status,
                    serde_json::from_slice(&read_capped(response, 1 << 20).await?.0).unwrap_or_default(),
                ));
            }
            attempt += 1;
            tokio::time::sleep(wait).await;
        }
    }
}

impl Answer {
    fn leaders(&self) -> impl Iterator<Item = usize> {
        self.tools.iter().take(CANDIDATES).filter(|(_, chance)| *chance >= FLOOR).map(|(at, _)| *at)
    }

    fn judge(&self) -> Ranking {
        let chance = |place: usize| self.tools.get(place).map_or(0.0, |(_, chance)| *chance);
        // Tools that are alike split their share, so it is their sum that must beat "none".
        if self.none >= (0..CANDIDATES).map(chance).sum() || chance(0) < FLOOR {
            return Ranking { verdict: Verdict::NoMatch, best: Vec::new() };
        }
        let clear = chance(0) - chance(1).max(self.none) >= LEAD;
        Ranking { verdict: if clear { Verdict::Selected } else { Verdict::Shortlist }, best: self.leaders().collect() }
    }
}

fn endpoint(services: &Services, settings: &Settings) -> Result<Url> {
    let url = format!("{}/v1/systemone", services.deployment.mirrors.jev).parse().map_err(Error::invalid)?;
    settings.admit_url("ranking service", &url).map(|_| url)
}

fn batches(tools: &[Arc<Tool>], field: &[usize], room: usize) -> Vec<Vec<usize>> {
    let (mut batches, mut bytes) = (Vec::<Vec<usize>>::new(), 0);
    for at in field.iter().copied() {
        let size = tools[at].id.len() + tools[at].description().len() + 8;
        bytes += size;
        match batches.last_mut().filter(|batch| batch.len() < MAX_TOOLS && bytes <= room) {
            Some(batch) => batch.push(at),
            None => {
                batches.push(vec![at]);
                bytes = size;
            }
        }
    }
    batches
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Code::ProviderUnavailable
        .error(format_args!("Jev failed: {cause}"))
        .hint("try again, or change `tool_search.ranker`")
}

//! A report on everything that muaz depends on, with the fix for whatever is wrong. It writes nothing.

use std::sync::Arc;

use serde::Serialize;

use crate::connectors::{Connectors, Runtime};
use crate::deployment::{Deployment, LocalModelAccess, StoreLocation};
use crate::error::{Code, Error, Result};
use crate::plugins::agents::Agent;
use crate::providers::Providers;
use crate::secrets::{self, Author, Place};
use crate::services::Services;
use crate::settings::Settings;
use crate::settings::config::SearchProvider;
use crate::settings::models::{Kind, Model, Models};
use crate::store::{Site, Stream, local_files};
use crate::{process, redact};

const CORRECT: &str = "correct the file";

#[derive(Serialize)]
pub struct Check {
    pub name: String,
    pub ok: bool,
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

#[derive(Default)]
struct Report(Vec<Check>);

impl Report {
    fn pass(&mut self, name: &str, detail: impl Into<String>) {
        self.0.push(Check { name: name.into(), ok: true, detail: detail.into(), fix: None });
    }

    /// `fix` is for an error that does not bring its own.
    fn add(&mut self, name: &str, outcome: Result<String>, fix: &str) {
        match outcome {
            Ok(detail) => self.pass(name, detail),
            Err(Error { message, hint, .. }) => {
                self.0.push(Check {
                    name: name.into(),
                    ok: false,
                    detail: message,
                    fix: Some(hint.unwrap_or_else(|| fix.into())),
                });
            }
        }
    }
}

pub async fn examine(deployment: Result<Deployment>, offline: bool) -> Vec<Check> {
    let mut report = Report::default();
    report.pass("stores built in", Site::built_in().join(", "));
    let connected = match deployment {
        Ok(mut deployment) => {
            let kind = match (deployment.hosted, deployment.pins.is_empty()) {
                (true, _) => "hosted",
                (false, false) => "checked as its gateway, which the pins make hosted",
                (false, true) => "personal",
            };
            report.pass("scope", format!("{} ({kind})", deployment.scope));
            deployment.hosted |= !deployment.pins.is_empty();
            Services::connect(deployment).await
        }
        Err(error) => Err(error),
    };
    match connected {
        Ok((services, site)) => {
            let store_answers = stores(&mut report, &services, &site).await;
            machine(&mut report, &services);
            if store_answers {
                contents(&mut report, &services, offline).await;
            }
        }
        Err(error) => report.add("environment", Err(error), "correct the variable or the file that it names"),
    }
    report.0
}

async fn stores(report: &mut Report, services: &Services, site: &Site) -> bool {
    let (store, deployment) = (&services.store, &services.deployment);
    let lasting = if matches!(deployment.store, StoreLocation::Memory) {
        "does not survive a restart"
    } else {
        "survives a restart"
    };
    let place = || format!("{}; {lasting}", site.describe());
    let fix = "check MUAZ_STORE, and that the store is up and lets this process in";
    let (documents, sessions, audit) = tokio::join!(
        async { site.check(store).await.and(writable(deployment)) },
        async { store.sessions.list(None, 1).await.map(drop) },
        async { store.journal.page::<serde_json::Value>(Stream::Audit, None, 1).await.map(drop) },
    );
    let answers = documents.is_ok();
    for (name, outcome) in [("document store", documents), ("session repository", sessions), ("audit sink", audit)] {
        report.add(name, outcome.map(|()| place()), fix);
    }
    answers
}

fn writable(deployment: &Deployment) -> Result<()> {
    let dir = deployment.state_dir().filter(|_| !deployment.store.is_database()).unwrap_or_default();
    let Some(existing) = dir.ancestors().find(|dir| dir.exists()) else { return Ok(()) };
    rustix::fs::access(existing, rustix::fs::Access::WRITE_OK).map_err(|error| {
        Code::Io
            .error(format_args!("cannot write in {}: {error}", existing.display()))
            .hint("give this user the directory, or set MUAZ_HOME")
    })
}

fn machine(report: &mut Report, services: &Services) {
    let deployment = &services.deployment;
    if services.pins.list().is_empty() {
        report.pass("pins", "none");
    }
    for pin in services.pins.list() {
        report.pass(&format!("pin {}", pin.key), format!("{} (from {})", pin.value, pin.source));
    }
    let sandbox = if deployment.hosted {
        process::sandbox_status(deployment)
    } else {
        Ok("none: a personal install's shell has your own rights".into())
    };
    report.add("sandbox", sandbox, "");
    let state = |runtime: Runtime| match runtime.installed(deployment) {
        Some(_) => format!("{} installed", runtime.folder()),
        None => format!("{} is fetched at first use", runtime.folder()),
    };
    report.pass("runtimes", format!("{}, in {}", Runtime::ALL.map(state).join(", "), deployment.runtimes().display()));
    let cache = deployment.state_dir().map(|dir| dir.join("cache"));
    let listed = cache
        .map(|dir| local_files::entries(&dir).map(|entries| format!("{} ({} entries)", dir.display(), entries.len())));
    report.add(
        "cache",
        listed.unwrap_or_else(|| Ok("none on the memory store".into())),
        "let this user read the directory",
    );
}

async fn contents(report: &mut Report, services: &Arc<Services>, offline: bool) {
    report.add("secrets", vault(services).await, "check the keys, and the store's secret records");
    let (settings, models) = tokio::join!(services.settings(), services.models());
    report.add("config.yaml", settings.as_ref().map(|_| "loads".into()).map_err(Error::clone), CORRECT);
    match Box::pin(crate::manage::plugins::problems(services)).await {
        Ok(problems) => {
            problems.into_iter().for_each(|problem| report.add("plugins", Err(Error::invalid(problem)), CORRECT))
        }
        Err(error) => report.add("plugins", Err(error), CORRECT),
    }
    let (Ok(settings), Ok(models)) =
        (&settings, models.as_ref().inspect_err(|error| report.add("models.yaml", Err((*error).clone()), CORRECT)))
    else {
        return;
    };

    tools(report, services, settings);
    references(report, services, settings, models).await;

    let answers = async {
        let agent = Agent::load(services, &settings.default_agent).await?;
        endpoint(services, &models.for_agent(&[&agent.address, &agent.name])?[0], offline).await
    };
    report.add("default model", answers.await, "check the profile with `muaz auth`");
}

/// What the built-in tools need of the settings.
fn tools(report: &mut Report, services: &Services, settings: &Settings) {
    let made_on_demand = services.deployment.hosted && !services.pins.pins_workspace();
    if let Some(root) = settings.workspace_root.as_ref().filter(|root| !root.is_dir() && !made_on_demand) {
        report.add(
            "workspace",
            Err(Error::not_found(format_args!("{} is not a directory", root.display()))),
            "create it, or mount it",
        );
    }
    let search = &settings.web_search;
    let lacking = match search.provider {
        SearchProvider::Brave => search.api_key.is_none().then_some("api_key"),
        SearchProvider::SearXng => search.base_url.is_none().then_some("base_url"),
        SearchProvider::DuckDuckGo => None,
    };
    if let Some(key) = lacking {
        report.add(
            "web search",
            Err(Error::invalid(format_args!("its provider needs `web_search.{key}`"))),
            "set it with `muaz config set`",
        );
    }
}

/// Whether each profile and connector loads, and every secret that the files refer to is set.
async fn references(report: &mut Report, services: &Arc<Services>, settings: &Settings, models: &Models) {
    let mut references: Vec<(String, Author)> =
        settings.web_search.api_key.iter().map(|key| (key.clone(), Author::User)).collect();
    for name in models.profiles.keys() {
        match models.fallback(name).and(models.model(name, None)) {
            Ok(model) => {
                let others = model.profile.headers.values().chain(&model.profile.base_url);
                references.extend(others.map(|value| (value.clone(), model.author)).chain(model.api_key))
            }
            Err(error) => report.add("models.yaml", Err(error), CORRECT),
        }
    }
    match Connectors::new(services.clone()).known().await {
        Err(error) => report.add("connectors", Err(error), CORRECT),
        Ok(known) => {
            for entry in known.entries.values() {
                match &entry.connector {
                    Ok(connector) if connector.enabled => references
                        .extend(connector.templates().into_iter().map(|template| (template.into(), entry.author))),
                    Ok(_) => {}
                    Err(error) => report.add("connectors", Err(error.clone()), CORRECT),
                }
            }
        }
    }
    let mut all_set = true;
    for (template, author) in references.iter().filter(|(template, _)| !secrets::is_literal(template)) {
        if let Err(error) = services.vault.expand(template, *author).await {
            all_set = false;
            report.add("missing secrets", Err(error), "store it with `muaz secret set`");
        }
    }
    if all_set {
        report.pass("missing secrets", "none");
    }
}

async fn vault(services: &Services) -> Result<String> {
    let vault = &services.vault;
    let place = match vault.backend().await? {
        Place::Keychain => "the OS keychain",
        Place::Encrypted => "encrypted, in the store",
        Place::Plain if matches!(services.deployment.store, StoreLocation::Memory) => "memory",
        Place::Plain => "secrets.json, not encrypted",
    };
    let names = vault.names().await?;
    for name in &names {
        vault.get(name).await?;
    }
    let key = vault.keyring().fingerprint().map_or_else(|| "no key".into(), |key| format!("key {key}"));
    Ok(format!("{place}; {key}; {} stored", names.len()))
}

async fn endpoint(services: &Arc<Services>, model: &Model, offline: bool) -> Result<String> {
    let place = model.base_url.as_ref().map_or_else(|| "Bedrock".into(), redact::url);
    let named = format!("{} of profile `{}` at {place}", model.id, model.profile_name);
    if offline {
        return Ok(format!("{named}; not tried, with --offline"));
    }
    // The list costs nothing. Where there is none, a one-word request stands in.
    let providers = Providers::new(services.clone());
    let answered = match providers.list_models(model).await {
        Err(error) if model.profile.kind == Kind::Bedrock || error.code == Code::ProviderRefused => {
            providers.try_model(model).await
        }
        listed => listed.map(drop),
    };
    let host = model.base_url.as_ref().and_then(url::Url::host_str).unwrap_or_default();
    let local = matches!(host, "localhost" | "127.0.0.1" | "[::1]" | "host.docker.internal");
    answered.map(|()| format!("{named} answers")).map_err(|error| match services.deployment.local_model_access {
        _ if !local || error.code != Code::ProviderUnavailable => error,
        LocalModelAccess::Direct => error.hint("start the model's server on this machine"),
        LocalModelAccess::HostGateway => error.hint(
            "from this container your machine is host.docker.internal; its server must listen on more than loopback",
        ),
        LocalModelAccess::None => {
            error.hint("this deployment cannot reach a model on your own machine; use a hosted provider")
        }
    })
}

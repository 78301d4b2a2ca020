//! `muaz auth`: from a preset to a profile that has answered.

use super::{ACTOR, output, prompt};
use crate::agent::Engine;
use crate::error::{Error, Result};
use crate::manage::models;
use crate::settings::models::{Kind, Profile};
use crate::settings::presets::{self, Preset};

pub async fn run(engine: &Engine) -> Result<()> {
    prompt::need_terminal("in a script, use `muaz models set`")?;
    let services = &engine.services;
    let presets = presets::list(services.deployment.local_model_access);
    let preset = &presets[prompt::choose("Provider", presets.iter().map(|preset| preset.label))?];
    let mut profile = models::own(services, preset.name).await?.unwrap_or_else(|| preset.profile());
    loop {
        ask(engine, preset, &mut profile).await?;
        let checked = async {
            let _spinner = output::spinner("Asking the model for one word");
            models::test_draft(engine, preset.name, &profile).await
        };
        let Err(error) = checked.await else { break };
        output::report(&Error { hint: None, ..error });
        match prompt::choose("What now?", ["Try again", "Save it anyway", "Give up"])? {
            0 => {}
            1 => break,
            _ => return Err(Error::invalid("nothing was saved")),
        }
    }
    let model = profile.default_model.clone();
    models::set(services, ACTOR, preset.name, profile).await?;
    models::set_default(services, ACTOR, preset.name).await?;
    note!("Saved the profile `{}`, with {model}, as the default.", preset.name);
    Ok(())
}

async fn ask(engine: &Engine, preset: &Preset, profile: &mut Profile) -> Result<()> {
    let optional = |answer: String| Some(answer.trim().to_owned()).filter(|answer| !answer.is_empty());
    let local = preset.key_variable.is_none();
    if local {
        profile.base_url = optional(prompt::line("Address", profile.base_url.as_deref().unwrap_or_default())?);
    }
    if preset.kind == Kind::Bedrock {
        profile.region = optional(prompt::line("AWS region", profile.region.as_deref().unwrap_or("us-east-1"))?);
        profile.profile =
            optional(prompt::line("AWS profile (optional)", profile.profile.as_deref().unwrap_or_default())?);
    }
    let in_environment = preset.key_variable.filter(|name| engine.services.deployment.environment.get(name).is_some());
    let question = match in_environment {
        _ if profile.api_key.is_some() => "API key (Enter keeps the last one)".into(),
        Some(name) => format!("API key (Enter uses ${name})"),
        None if preset.kind == Kind::Bedrock => "Bedrock API key (Enter uses your AWS credentials)".into(),
        None if local => "API key (Enter for none)".into(),
        None => "API key".into(),
    };
    profile.api_key = optional(prompt::hidden(&question)?).or(profile.api_key.take());

    let offered =
        if local { models::offered(engine, preset.name, profile).await.unwrap_or_default() } else { Vec::new() };
    profile.default_model = match &offered[..] {
        [] => prompt::line("Model", &profile.default_model)?,
        _ => offered[prompt::choose("Model", &offered)?].clone(),
    };
    if local {
        let initial = profile
            .context_window
            .or(preset.profile().context_window)
            .map(|tokens| tokens.to_string())
            .unwrap_or_default();
        profile.context_window = loop {
            match prompt::line("Context size that the server runs it with, in tokens", &initial)?
                .replace([',', '_'], "")
                .parse()
            {
                Ok(tokens) => break Some(tokens),
                Err(_) => note!("That is not a whole number above 0."),
            }
        };
    }
    Ok(())
}

//! Providers: the model profiles, and the way from a preset to one that answers.

use askama::Template;
use axum::Router;
use axum::routing::{get, post};

use super::form::{Field, Form};
use super::input::{Answer, Beside, Done, Input, Refusal};
use super::page::{Heading, Shown, Visit, render};
use super::show;
use crate::error::{Code, Error, Result};
use crate::gateway::App;
use crate::manage::models::{self, ProfileView};
use crate::manage::{Replacing, version};
use crate::plugins::check_name;
use crate::redact::HIDDEN;
use crate::secrets::names_in;
use crate::settings::models::{Kind, Prices, Profile, Source};
use crate::settings::presets::{self, Preset};
use crate::text::{self, spelling};

const KINDS: [(&str, &str); 4] = [
    ("openai-compatible", "OpenAI-compatible (Chat Completions)"),
    ("openai", "OpenAI (Responses)"),
    ("anthropic", "Anthropic"),
    ("bedrock", "Amazon Bedrock"),
];
const EFFORTS: [(&str, &str); 6] = [
    ("", "The model's own"),
    ("low", "Low"),
    ("medium", "Medium"),
    ("high", "High"),
    ("xhigh", "Extra high"),
    ("max", "Maximum"),
];

#[derive(Template)]
#[template(path = "providers.html")]
struct Providers<'a> {
    v: &'a Visit,
    /// Each with the secret that it lacks.
    profiles: Vec<(ProfileView, Option<String>)>,
    presets: Vec<Preset>,
}

#[derive(Template)]
#[template(path = "welcome.html")]
struct Welcome<'a> {
    v: &'a Visit,
    presets: Vec<Preset>,
}

pub fn routes() -> Router<App> {
    Router::new()
        .route("/providers", get(list))
        .route("/providers/new", get(new))
        .route("/providers/edit", get(edit))
        .route("/providers/save", post(save))
        .route("/providers/test", post(test))
        .route("/providers/default", post(make_default))
        .route("/providers/remove", post(remove))
}

fn presets(v: &Visit) -> Vec<Preset> {
    presets::list(v.services().deployment.local_model_access)
}

/// The chat page of someone who has no model.
pub fn welcome(v: &Visit) -> Result<String> {
    render(&Welcome { v, presets: presets(v) })
}

async fn list(v: Visit) -> Shown {
    let (views, all) = tokio::try_join!(models::list(v.services()), v.services().models())?;
    let mut profiles = Vec::new();
    for view in views {
        let mut missing = None;
        if let Some((template, author)) = all.model(&view.name, None).ok().and_then(|model| model.api_key)
            && v.services()
                .vault
                .expand(&template, author)
                .await
                .is_err_and(|error| error.code == Code::CredentialMissing)
        {
            missing = names_in(&template).next().map(String::from);
        }
        profiles.push((view, missing));
    }
    let heading = Heading::new("Providers", "The models that your agents think with.");
    v.page(heading, render(&Providers { v: &v, profiles, presets: presets(&v) })).await
}

async fn new(v: Visit) -> Shown {
    let preset = presets(&v).into_iter().find(|preset| Some(preset.name) == v.query("preset").as_deref());
    let others: Vec<String> = v.services().models().await?.profiles.into_keys().collect();
    let usual = preset.as_ref().map_or("custom", |preset| preset.name);
    let mut names = std::iter::once(usual.into()).chain((2..).map(|number| format!("{usual}-{number}")));
    let name = names.find(|name| !others.contains(name)).unwrap_or_default();
    let profile = preset.as_ref().map_or_else(Profile::default, Preset::profile);
    let title = format!("Add {}", preset.as_ref().map_or("a provider", |preset| preset.label));
    let heading = Heading::new(title, "Keys go to the secret store, and are never shown again.");
    v.page(heading.under("providers", "Providers"), form(&v, &name, true, preset.as_ref(), &profile, &others).html())
        .await
}

async fn edit(v: Visit) -> Shown {
    let name = v.query("name").unwrap_or_default();
    let (own, others): (Vec<_>, Vec<_>) =
        models::list(v.services()).await?.into_iter().partition(|view| view.name == name);
    let own = own.first().filter(|own| own.source == Source::User);
    let own = own.ok_or_else(|| Error::not_found(format_args!("you have no provider `{name}`")))?;
    let others: Vec<String> = others.into_iter().map(|view| view.name).collect();
    let form = form(&v, &name, false, None, &own.profile, &others);
    let form = form.replacing(Replacing::Version(version(&written(own))));
    v.page(Heading::new(&name, "").under("providers", "Providers"), form.html()).await
}

/// All that the form shows of a profile.
fn written(view: &ProfileView) -> String {
    text::to_value(&view.profile).to_string()
}

fn form(v: &Visit, name: &str, is_new: bool, preset: Option<&Preset>, profile: &Profile, others: &[String]) -> Form {
    let at_a_vendor = preset.is_some_and(|preset| preset.key_variable.is_some());
    let (mut usual, mut finer) = (Vec::new(), Vec::new());
    let mut put = |field: Field, is_finer: bool| if is_finer { finer.push(field) } else { usual.push(field) };
    if is_new {
        put(Field::text("name", "Name").value(name).required().help("What agents and the usage chart call it."), false);
    }
    put(Field::select("type", "API", KINDS).value(spelling(profile.kind)), preset.is_some());
    let address = Field::text("base_url", "Address").placeholder("https://example.com/v1").code();
    put(address.maybe(profile.base_url.as_ref()), at_a_vendor);
    let region = Field::text("region", "AWS region").placeholder("us-east-1");
    put(region.maybe(profile.region.as_ref()).when("type=bedrock"), false);
    if !v.services().deployment.hosted {
        put(Field::text("profile", "AWS profile").maybe(profile.profile.as_ref()).when("type=bedrock"), true);
    }
    let key_help = match profile.kind {
        _ if profile.api_key.is_some() => "Leave it empty to keep the saved key.",
        Kind::Bedrock => "A Bedrock API key. Leave it empty to sign with AWS credentials.",
        _ if at_a_vendor => "The key itself, or a secret's `${NAME}`.",
        _ => "Only if the server asks for one.",
    };
    put(Field::secret("api_key", "API key").help(key_help).focused(at_a_vendor), false);
    put(Field::text("default_model", "Model").suggesting().value(&profile.default_model).code(), false);
    let context = Field::number("context_window", "Context size").maybe(profile.context_window);
    let context = context.help("In tokens. For a local model, give the size that its server runs it with.");
    put(context, at_a_vendor || !is_new);
    put(Field::number("max_output_tokens", "Longest reply").maybe(profile.max_output_tokens).help("In tokens."), true);
    put(Field::select("reasoning", "Reasoning effort", EFFORTS).maybe(profile.reasoning.map(spelling)), true);
    let fallbacks = [("", "None")].into_iter().chain(others.iter().map(|name| (&**name, &**name)));
    let fallback = Field::select("fallback", "Fallback", fallbacks).maybe(profile.fallback.as_ref());
    put(fallback.help("Used when this one stays down or rate-limited."), true);
    let headers: Vec<String> = profile.headers.iter().map(|(name, value)| format!("{name}: {value}")).collect();
    put(Field::area("headers", "Headers", 2).value(headers.join("\n")).code().help("One `Name: value` a line."), true);
    let prices = profile.prices;
    for (key, label, price) in [
        ("input_price", "Price of a million input tokens", prices.map(|prices| prices.input)),
        ("output_price", "Price of a million output tokens", prices.map(|prices| prices.output)),
        ("cached_price", "Price of a million cached tokens", prices.and_then(|prices| prices.cached_input)),
    ] {
        put(Field::number(key, label).maybe(price), true);
    }
    let form = Form::new(v, "providers/save", "Test and save").button("untested", "Save without testing");
    let form = form.button("models", "List models").group("", "", usual).folded("Advanced", finer);
    if is_new { form } else { form.hidden("name", name) }
}

/// The form over the saved profile. A value that is shown hidden stays as it was.
async fn read(v: &Visit, name: &str, input: &Input) -> Result<Profile, Refusal> {
    let was = models::own(v.services(), name).await?.unwrap_or_default();
    let mut headers = input.pairs("headers", ':')?;
    for (header, value) in headers.iter_mut().filter(|(_, value)| *value == HIDDEN) {
        *value = was.headers.get(header).cloned().unwrap_or_else(|| HIDDEN.into());
    }
    let mut base_url = input.optional("base_url");
    if let Some((address, (_, query))) = base_url
        .as_ref()
        .and_then(|url| url.strip_suffix(HIDDEN))
        .zip(was.base_url.as_ref().and_then(|url| url.split_once('?')))
    {
        base_url = Some(format!("{address}{query}"));
    }
    let price = |key: &str| input.number(key).map(|price: Option<f64>| price.filter(|price| price.is_finite()));
    let prices = match (price("input_price")?, price("output_price")?, price("cached_price")?) {
        (Some(input), Some(output), cached_input) => {
            Some(Prices { input, output, cached_input, cache_write: was.prices.and_then(|was| was.cache_write) })
        }
        (None, None, None) => None,
        (given, ..) => {
            let lacking = if given.is_some() { "output_price" } else { "input_price" };
            return Err(Error::invalid("costs need both the input and the output price")).beside(lacking);
        }
    };
    Ok(Profile {
        kind: input.choice("type")?.unwrap_or_default(),
        default_model: input.text("default_model").into(),
        api_key: input.optional("api_key").or(was.api_key),
        region: input.optional("region"),
        profile: input.optional("profile"),
        context_window: input.number("context_window")?,
        max_output_tokens: input.number("max_output_tokens")?,
        reasoning: input.choice("reasoning")?,
        fallback: input.optional("fallback"),
        stall_timeout_secs: was.stall_timeout_secs,
        base_url,
        headers,
        prices,
    })
}

async fn save(v: Visit, input: Input) -> Answer {
    let (name, engine) = (input.text("name"), &v.app.engine);
    check_name("profile", name).beside("name")?;
    let existing = models::list(v.services()).await?;
    let now = existing.iter().find(|view| view.name == name).map(written);
    let unchanged = input.replacing().check(&format!("the provider `{name}`"), now.as_deref().map(str::as_bytes));
    unchanged.map_err(Refusal::of_new)?;
    let profile = read(&v, name, &input).await?;
    let refuse = |error: Error| {
        let cause = error.message.split_once(&format!("`profiles.{name}`: ")).map(|(_, cause)| cause.to_owned());
        Refusal::blaming(Error { message: cause.unwrap_or(error.message), ..error }, blame)
    };
    match input.text("button") {
        "models" => {
            let offered = models::offered(engine, name, &profile).await.map_err(refuse)?;
            return Ok(Done::saying(format_args!("Found {}.", show::counted(offered.len(), "model"))).offering(offered));
        }
        "untested" => {}
        _ => models::test_draft(engine, name, &profile).await.map_err(refuse)?,
    }
    models::set(v.services(), v.actor, name, profile).await.map_err(refuse)?;
    Ok(Done::saying(format_args!("Saved `{name}`.")).then(if existing.is_empty() { "" } else { "providers" }))
}

fn blame(error: &Error) -> Option<&'static str> {
    match error.code {
        Code::CredentialMissing => Some("api_key"),
        Code::ProviderRefused if error.hint.as_ref().is_some_and(|hint| hint.contains("key")) => Some("api_key"),
        Code::Network | Code::ProviderUnavailable | Code::Pinned => Some("base_url"),
        _ => None,
    }
}

async fn test(v: Visit, input: Input) -> Answer {
    models::test(&v.app.engine, input.text("name")).await?;
    Ok(Done::saying(format_args!("`{}` answered.", input.text("name"))))
}

async fn make_default(v: Visit, input: Input) -> Answer {
    models::set_default(v.services(), v.actor, input.text("name")).await?;
    Ok(Done::saying(format_args!("`{}` is the default.", input.text("name"))))
}

async fn remove(v: Visit, input: Input) -> Answer {
    models::remove(v.services(), v.actor, input.text("name")).await?;
    Ok(Done::saying(format_args!("Removed `{}`.", input.text("name"))))
}

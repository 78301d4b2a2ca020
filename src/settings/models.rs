//! `models.yaml`: the only place where models are chosen.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use url::Url;
use utoipa::ToSchema;

use super::presets::{self, BEDROCK_KEY_VARIABLE, VENDORS};
use super::{Pins, yaml};
use crate::deployment::Deployment;
use crate::egress::Reach;
use crate::error::{Code, Error, Result};
use crate::secrets::{self, Author};

use crate::text;

pub const FILE: &str = "models.yaml";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelsFile {
    pub profiles: IndexMap<String, Profile>,
    pub default: Option<String>,
    pub agents: IndexMap<String, Binding>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    #[serde(rename = "type")]
    pub kind: Kind,
    pub default_model: String,
    pub base_url: Option<String>,
    /// A `${NAME}` reference. A literal key given to muaz is moved into the secret store.
    pub api_key: Option<String>,
    pub region: Option<String>,
    /// An AWS profile.
    pub profile: Option<String>,
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    pub headers: IndexMap<String, String>,
    #[schema(value_type = Option<u32>, format = "uint32", minimum = 1)]
    pub context_window: Option<NonZeroU32>,
    #[schema(value_type = Option<u32>, format = "uint32", minimum = 1)]
    pub max_output_tokens: Option<NonZeroU32>,
    pub reasoning: Option<Effort>,
    pub prices: Option<Prices>,
    pub fallback: Option<String>,
    #[schema(value_type = Option<u32>, format = "uint32", minimum = 1)]
    pub stall_timeout_secs: Option<NonZeroU32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Anthropic,
    #[value(name = "openai")]
    OpenAi,
    #[default]
    #[serde(rename = "openai-compatible")]
    #[value(name = "openai-compatible")]
    OpenAiCompatible,
    Bedrock,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    Low,
    Medium,
    High,
    XHigh,
    Max,
}

/// For a million tokens, in any one currency.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Prices {
    pub input: f64,
    pub output: f64,
    pub cached_input: Option<f64>,
    pub cache_write: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Binding {
    pub profile: String,
    pub model: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    User,
    /// `MUAZ_DEFAULTS_DIR`
    Deployment,
    /// Made up from a vendor's key in the environment.
    Environment,
}

/// The scope's file over the deployment's.
pub struct Models {
    pub profiles: IndexMap<String, (Profile, Source)>,
    pub default: Option<String>,
    pub agents: IndexMap<String, Binding>,
    deployment: Arc<Deployment>,
    pins: Arc<Pins>,
}

/// One model of one profile, which the pins admit.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Model {
    pub profile_name: String,
    pub id: String,
    pub profile: Profile,
    /// None for Bedrock at AWS's own endpoint.
    pub base_url: Option<Url>,
    pub reach: Reach,
    pub api_key: Option<(String, Author)>,
    pub author: Author,
}

impl Models {
    pub fn layer(own: ModelsFile, deployment: &Arc<Deployment>, pins: &Arc<Pins>) -> Result<Self> {
        let mut supplied = ModelsFile::default();
        if let Some(path) = deployment.defaults_dir.as_ref().map(|dir| dir.join(FILE)) {
            supplied = yaml::parse_again(&path.display().to_string(), &yaml::read_supplied(&path)?)?;
        }
        let from = |source| move |(name, profile)| (name, (profile, source));
        let profiles = supplied.profiles.into_iter().map(from(Source::Deployment));
        let mut profiles: IndexMap<_, _> = profiles.chain(own.profiles.into_iter().map(from(Source::User))).collect();
        let first = profiles.keys().next().cloned();
        for vendor in VENDORS.iter().filter(|vendor| deployment.environment.get(vendor.key_variable).is_some()) {
            let (default_model, base_url) = (vendor.default_model.into(), Some(vendor.base_url.into()));
            let profile = Profile { kind: vendor.kind, default_model, base_url, ..Profile::default() };
            profiles.entry(vendor.name.into()).or_insert((profile, Source::Environment));
        }
        Ok(Self {
            default: own.default.or(supplied.default).or(first).or_else(|| profiles.keys().next().cloned()),
            agents: supplied.agents.into_iter().chain(own.agents).collect(),
            profiles,
            deployment: deployment.clone(),
            pins: pins.clone(),
        })
    }

    /// The default profile's name, which there is as soon as there is any profile.
    pub fn ensure_any(&self) -> Result<&str> {
        self.default.as_deref().ok_or_else(|| {
            Code::NoModel
                .error("no model is set up")
                .hint("run `muaz auth`, or set a vendor's key such as ANTHROPIC_API_KEY")
        })
    }

    /// The model for an agent known by any of `names`, followed by its fallbacks.
    pub fn for_agent(&self, names: &[&str]) -> Result<Vec<Model>> {
        let binding = names.iter().find_map(|name| self.agents.get(*name));
        let name = binding.map_or(self.ensure_any()?, |binding| &binding.profile);
        let key = binding.map_or("default", |_| "agents");
        self.profile(name)
            .map_err(|error| Error { code: Code::InvalidSettings, ..error }.within(format_args!("{FILE}: `{key}`")))?;
        let mut chain = vec![self.model(name, binding.and_then(|binding| binding.model.as_deref()))?];
        while let Some(last) = chain.last() {
            // A fallback that is wrong must not stop a profile that works.
            let next = self.fallback(&last.profile_name).inspect_err(|error| tracing::warn!("{error}")).ok().flatten();
            let Some(next) = next.filter(|next| chain.iter().all(|model| model.profile_name != next.profile_name))
            else {
                break;
            };
            chain.push(next);
        }
        Ok(chain)
    }

    pub fn fallback(&self, name: &str) -> Result<Option<Model>> {
        let next = self.profile(name)?.0.fallback.as_ref().map(|next| self.model(next, None));
        next.transpose().map_err(|error| error.within(format_args!("{FILE}: `profiles.{name}.fallback`")))
    }

    pub fn profile(&self, name: &str) -> Result<&(Profile, Source)> {
        self.profiles.get(name).ok_or_else(|| {
            let error = Error::not_found(format_args!("there is no profile `{name}`"));
            match text::nearest(name, self.profiles.keys().map(String::as_str)) {
                Some(nearest) => error.hint(format_args!("did you mean `{nearest}`?")),
                None => error.hint("`muaz models list` shows them"),
            }
        })
    }

    pub fn model(&self, name: &str, id: Option<&str>) -> Result<Model> {
        let (profile, source) = self.profile(name).map_err(|error| Error { code: Code::InvalidSettings, ..error })?;
        let mut model = self.admit(name, profile, *source)?;
        model.id = id.map_or(model.id, String::from);
        Ok(model)
    }

    /// Checks a profile, saved or not, and applies the pins and the hosted rules to it.
    pub fn admit(&self, name: &str, profile: &Profile, source: Source) -> Result<Model> {
        let context = |error: Error| error.within(format_args!("{FILE}: `profiles.{name}`"));
        let base_url = profile.endpoint().map_err(context)?;
        let vendor = base_url.as_ref().and_then(presets::vendor_at);
        let author = if source == Source::Deployment { Author::Operator } else { Author::User };
        let reach = match (&base_url, author) {
            (_, Author::Operator) => Reach::Private,
            (Some(url), _) => self.pins.admit_model(url, vendor.is_some()).map_err(context)?,
            (None, _) => {
                let region = profile.region.as_deref().or(self.deployment.environment.get("AWS_REGION"));
                self.pins.admit_model(&bedrock_url(region.unwrap_or("us-east-1"))?, true).map_err(context)?;
                // AWS's own name may lead to a private address, through a VPC endpoint.
                Reach::Private
            }
        };
        let usual =
            if base_url.is_none() { Some(BEDROCK_KEY_VARIABLE) } else { vendor.map(|vendor| vendor.key_variable) };
        // Bedrock can do without a key, by signing.
        let implied = usual.filter(|name| base_url.is_some() || self.deployment.environment.get(name).is_some());
        let template = profile.api_key.clone().filter(|key| !key.is_empty());
        let template = template.or_else(|| implied.map(|name| format!("${{{name}}}")));
        let signs_elsewhere = profile.kind == Kind::Bedrock && base_url.is_some() && template.is_none();
        if signs_elsewhere && self.deployment.hosted && author == Author::User {
            let cause = "this deployment's AWS credentials are used only at AWS's own endpoint";
            return Err(context(Code::Pinned.error(cause).hint("remove `base_url`, or give the profile an `api_key`")));
        }
        if profile.profile.is_some() && self.deployment.hosted && author == Author::User {
            return Err(context(
                Code::Pinned.error("the AWS profiles here are the operator's").hint("remove `profile`"),
            ));
        }
        let key_author = usual.filter(|_| author == Author::User).map_or(author, Author::UserToVendor);
        Ok(Model {
            profile_name: name.into(),
            id: profile.default_model.clone(),
            profile: profile.clone(),
            api_key: template.map(|template| (template, key_author)),
            base_url,
            reach,
            author,
        })
    }

    /// The variables that may hold a provider's key, which no child is given.
    pub fn key_variables(&self) -> Vec<String> {
        let profiles = || self.profiles.values().map(|(profile, _)| profile);
        let named = profiles().flat_map(Profile::templates).flat_map(secrets::names_in);
        let usual = VENDORS.iter().map(|vendor| vendor.key_variable).chain([BEDROCK_KEY_VARIABLE]);
        let signs = profiles().any(|profile| profile.kind == Kind::Bedrock);
        let aws = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"].into_iter().filter(|_| signs);
        named.chain(usual).chain(aws).map(String::from).collect()
    }
}

impl Profile {
    /// The values that may hold references.
    pub fn templates(&self) -> impl Iterator<Item = &str> {
        self.api_key.iter().chain(&self.base_url).chain(self.headers.values()).map(String::as_str)
    }

    fn endpoint(&self) -> Result<Option<Url>> {
        let invalid = |cause: &str| Code::InvalidSettings.error(cause);
        if self.default_model.trim().is_empty() {
            return Err(invalid("`default_model` is empty"));
        }
        let written = match (self.base_url.as_deref(), self.kind) {
            (Some(written), _) => written,
            (None, Kind::Bedrock) => return Ok(None),
            (None, Kind::OpenAiCompatible) => return Err(invalid("an openai-compatible profile needs a `base_url`")),
            (None, kind) => VENDORS.iter().find(|vendor| vendor.kind == kind).map_or("", |vendor| vendor.base_url),
        };
        let url = Url::parse(written).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| invalid("`base_url` must be an address such as http://127.0.0.1:11434/v1"))?;
        if !secrets::is_literal(written.split('?').next().unwrap_or_default()) {
            return Err(invalid("`base_url` can refer to a secret only in its query"));
        }
        if !url.username().is_empty() || url.password().is_some() {
            return Err(invalid("`base_url` cannot hold credentials").hint("use `api_key` or `headers`"));
        }
        Ok(Some(url))
    }
}

impl Model {
    pub fn context_window(&self) -> usize {
        let usual = match self.profile.kind {
            _ if self.is_ollama() => presets::OLLAMA_WINDOW,
            Kind::OpenAiCompatible => 128_000,
            _ => 200_000,
        };
        self.profile.context_window.map_or(usual, NonZeroU32::get) as usize
    }

    /// Ollama drops whatever is past its window without an error, so muaz must keep inside it unasked.
    pub fn is_ollama(&self) -> bool {
        let is_named = |url: &Url| url.scheme() == "http" && self.profile_name.contains("ollama");
        self.base_url.as_ref().is_some_and(|url| url.port() == Some(presets::OLLAMA_PORT) || is_named(url))
    }

    pub fn stall_timeout(&self) -> Duration {
        Duration::from_secs(self.profile.stall_timeout_secs.map_or(300, NonZeroU32::get).into())
    }
}

/// AWS's own endpoint. The region's shape is checked, since it becomes part of a host name.
pub fn bedrock_url(region: &str) -> Result<Url> {
    let all = |part: &str, test: fn(&u8) -> bool| !part.is_empty() && part.as_bytes().iter().all(test);
    let shaped = region.rsplit_once('-').is_some_and(|(words, number)| {
        all(number, u8::is_ascii_digit) && words.split('-').all(|word| all(word, u8::is_ascii_lowercase))
    });
    let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
    let url = Url::parse(&format!("https://bedrock-runtime.{region}.{domain}")).ok().filter(|_| shaped);
    url.ok_or_else(|| Code::InvalidSettings.error(format_args!("`{region}` is not an AWS region such as eu-west-1")))
}

//! The providers that muaz can set up from a name.

use std::num::NonZeroU32;

use serde::Serialize;
use url::Url;
use utoipa::ToSchema;

use super::models::Kind::{self, Anthropic, Bedrock, OpenAi, OpenAiCompatible};
use super::models::Profile;
use crate::deployment::LocalModelAccess;

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Preset {
    pub name: &'static str,
    pub label: &'static str,
    #[serde(rename = "type")]
    pub kind: Kind,
    /// None for Bedrock, whose address follows from the region.
    pub base_url: Option<String>,
    /// The variable in which the vendor's key is usually found. None for a local server.
    pub key_variable: Option<&'static str>,
    pub default_model: Option<&'static str>,
}

pub struct Vendor {
    pub name: &'static str,
    label: &'static str,
    pub kind: Kind,
    pub base_url: &'static str,
    pub key_variable: &'static str,
    pub default_model: &'static str,
}

pub const BEDROCK_KEY_VARIABLE: &str = "AWS_BEARER_TOKEN_BEDROCK";

/// In the order in which a key in the environment is preferred.
pub const VENDORS: [Vendor; 4] = [
    Vendor {
        name: "anthropic",
        label: "Anthropic",
        kind: Anthropic,
        base_url: "https://api.anthropic.com",
        key_variable: "ANTHROPIC_API_KEY",
        default_model: "claude-sonnet-5-6",
    },
    Vendor {
        name: "openai",
        label: "OpenAI",
        kind: OpenAi,
        base_url: "https://api.openai.com/v1",
        key_variable: "OPENAI_API_KEY",
        default_model: "gpt-6.2-sol",
    },
    Vendor {
        name: "gemini",
        label: "Gemini",
        kind: OpenAiCompatible,
        base_url: "https://generativelanguage.googleapis.com/v1beta/openai",
        key_variable: "GEMINI_API_KEY",
        default_model: "gemini-flash-latest",
    },
    Vendor {
        name: "openrouter",
        label: "OpenRouter",
        kind: OpenAiCompatible,
        base_url: "https://openrouter.ai/api/v1",
        key_variable: "OPENROUTER_API_KEY",
        default_model: "openrouter/auto",
    },
];

pub const OLLAMA_PORT: u16 = 11434;
/// In tokens: what Ollama runs a model with, unless it is told otherwise.
pub const OLLAMA_WINDOW: u32 = 4096;

const LOCAL: [(&str, &str, u16); 4] = [
    ("ollama", "Ollama", OLLAMA_PORT),
    ("lm-studio", "LM Studio", 1234),
    ("llama-cpp", "llama.cpp", 8080),
    ("vllm", "vLLM", 8000),
];

impl Preset {
    /// What a new profile begins as.
    pub fn profile(&self) -> Profile {
        let local_window = if self.name == "ollama" { OLLAMA_WINDOW } else { 32_768 };
        Profile {
            kind: self.kind,
            base_url: self.base_url.clone(),
            default_model: self.default_model.unwrap_or_default().into(),
            context_window: NonZeroU32::new(local_window).filter(|_| self.key_variable.is_none()),
            ..Profile::default()
        }
    }
}

pub fn list(access: LocalModelAccess) -> Vec<Preset> {
    let vendors = VENDORS.iter().map(|vendor| Preset {
        name: vendor.name,
        label: vendor.label,
        kind: vendor.kind,
        base_url: Some(vendor.base_url.into()),
        key_variable: Some(vendor.key_variable),
        default_model: Some(vendor.default_model),
    });
    let bedrock = Preset {
        name: "bedrock",
        label: "Bedrock",
        kind: Bedrock,
        base_url: None,
        key_variable: Some(BEDROCK_KEY_VARIABLE),
        default_model: None,
    };
    let host = match access {
        LocalModelAccess::Direct => Some("127.0.0.1"),
        LocalModelAccess::HostGateway => Some("host.docker.internal"),
        LocalModelAccess::None => None,
    };
    let local = LOCAL.iter().filter_map(|&(name, label, port)| {
        let base_url = Some(format!("http://{}:{port}/v1", host?));
        Some(Preset { name, label, kind: OpenAiCompatible, base_url, key_variable: None, default_model: None })
    });
    vendors.chain([bedrock]).chain(local).collect()
}

/// The vendor whose own host this is.
pub fn vendor_at(url: &Url) -> Option<&'static Vendor> {
    let origin = format!("{}/", url.origin().ascii_serialization());
    VENDORS.iter().find(|vendor| format!("{}/", vendor.base_url).starts_with(&origin))
}

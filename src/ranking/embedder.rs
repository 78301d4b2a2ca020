//! The small embedding model behind the `semantic` ranker, run on the CPU.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::bert::{BertModel, Config};
use tokenizers::{Tokenizer, TruncationParams};

use crate::deployment::Deployment;
use crate::downloads;
use crate::error::{Code, Error, IoContext, Result};
use crate::services::Services;

/// On Hugging Face, under Apache-2.0.
const REPOSITORY: &str = "sentence-transformers/all-MiniLM-L12-v2";
pub const DIMENSIONS: usize = 384;
/// Each file's name and SHA-256.
const FILES: [(&str, &str); 3] = [
    (CONFIG, "bc451f333af67312ba0de5018ef1c9ba663cb18549443e568f0bd35262dc1c48"),
    (TOKENIZER, "be50c3628f2bf5bb5e3a7f17b1f74611b2561a3a27eeab05e5aa30f411572037"),
    (WEIGHTS, "d2d541e5f101695ae495eacd867a8d025ecfe8f9674fb23aa6cf93cdb60a5542"),
];

const CONFIG: &str = "config.json";
const TOKENIZER: &str = "tokenizer.json";
const WEIGHTS: &str = "model.safetensors";
/// The length that the model was trained on.
const TOKENS: usize = 128;

/// The model's files, in the runtime directory.
pub struct Model;

impl Model {
    pub const VERSION: &str = "all-MiniLM-L12-v2";
    pub const REVISION: &str = "a50ef00143b4d5391434df20ae11632588ac25be";

    pub fn folder() -> String {
        format!("embeddings-{}", Self::VERSION)
    }

    pub fn installed(deployment: &Deployment) -> Option<PathBuf> {
        Some(deployment.runtimes().join(Self::folder())).filter(|dir| dir.exists())
    }

    pub async fn install(services: &Services) -> Result<()> {
        let fill = async |staging: &Path| {
            let dir = staging.join("model");
            fs::create_dir(&dir).at("create", &dir)?;
            for (name, sha256) in FILES {
                let url =
                    format!("{}/{REPOSITORY}/resolve/{}/{name}", services.deployment.mirrors.models, Self::REVISION);
                downloads::file(&services.egress, &url, sha256, &dir.join(name), &downloads::reporter(name)).await?;
            }
            Ok(dir)
        };
        let outcome = downloads::install(&services.deployment.runtimes(), &Self::folder(), fill).await;
        outcome.map_err(|error| error.within(format_args!("cannot install {}", Self::folder())))
    }
}

pub struct Embedder {
    tokenizer: Tokenizer,
    model: BertModel,
}

impl Embedder {
    pub fn load(dir: &Path) -> Result<Self> {
        let read = |name| fs::read(dir.join(name)).at("read", dir.join(name));
        let config: Config = serde_json::from_slice(&read(CONFIG)?).map_err(damaged(dir, CONFIG))?;
        let mut tokenizer = Tokenizer::from_bytes(read(TOKENIZER)?).map_err(damaged(dir, TOKENIZER))?;
        let truncation = TruncationParams { max_length: TOKENS, ..Default::default() };
        tokenizer.with_padding(None).with_truncation(Some(truncation)).map_err(damaged(dir, TOKENIZER))?;
        let weights = VarBuilder::from_buffered_safetensors(read(WEIGHTS)?, DType::F32, &Device::Cpu);
        let model = weights.and_then(|weights| BertModel::load(weights, &config)).map_err(damaged(dir, WEIGHTS))?;
        Ok(Self { tokenizer, model })
    }

    /// A unit vector for each text. Blocks. Texts go one at a time, so none is padded or depends on its neighbours.
    pub fn embed(&self, texts: &[String]) -> Result<Vec<Vec<f32>>> {
        let embed = |text: &String| {
            let tokens = self.tokenizer.encode_fast(text.as_str(), true).map_err(failed)?;
            self.vector(tokens.get_ids()).map_err(failed)
        };
        texts.iter().map(embed).collect()
    }

    /// The direction of the mean of the tokens' vectors.
    fn vector(&self, tokens: &[u32]) -> candle_core::Result<Vec<f32>> {
        let tokens = Tensor::new(tokens, &Device::Cpu)?.unsqueeze(0)?;
        let sum = self.model.forward(&tokens, &tokens.zeros_like()?, None)?.squeeze(0)?.sum(0)?;
        sum.broadcast_div(&sum.sqr()?.sum_all()?.sqrt()?)?.to_vec1()
    }
}

fn damaged<E: Display>(dir: &Path, name: &str) -> impl FnOnce(E) -> Error {
    move |error| {
        let error = Code::Io.error(format_args!("cannot load {}: {error}", dir.join(name).display()));
        error.hint("delete its folder, and run `muaz runtime install embeddings`")
    }
}

fn failed(error: impl Display) -> Error {
    Code::Internal.error(format_args!("the embedding model failed: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_model_names_its_file() {
        fn shareable(loaded: Result<impl Send + Sync>) -> Option<Error> {
            loaded.err()
        }
        let error = shareable(Embedder::load(Path::new("no-such-model"))).unwrap();
        assert!(error.code == Code::NotFound && error.message.contains(CONFIG));
    }
}

//! Tools' vectors: made once, and kept in a document for each connector.
//!
//! A record is 16 bytes of the hash of the model and the tool's text, then the vector as little-endian `i16`.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use sha2::{Digest, Sha256};
use tokio::sync::{Mutex, OnceCell};

use super::embedder::{DIMENSIONS, Embedder, Model};
use super::{Doc, Shelf, semantic};
use crate::connectors::{Connectors, Memory, Tool};
use crate::error::{Code, Result, blocking};

type Key = [u8; 16];
const RECORD: usize = size_of::<Key>() + 2 * DIMENSIONS;
const SCALE: f32 = i16::MAX as f32;
/// The most work that a stop can waste.
const STORED_TOGETHER: usize = 256;

pub struct Vectors {
    connectors: Arc<Connectors>,
    embedder: OnceCell<Arc<Embedder>>,
    /// So that two shelves do not embed the same tools.
    making: Mutex<()>,
}

impl Vectors {
    pub fn new(connectors: Arc<Connectors>) -> Arc<Self> {
        Arc::new(Self { connectors, embedder: OnceCell::new(), making: Mutex::default() })
    }

    pub async fn embed(&self, texts: Vec<String>) -> Result<Vec<Vec<f32>>> {
        let load = async || {
            let dir = Model::installed(&self.connectors.services.deployment).ok_or_else(|| {
                Code::InvalidSettings
                    .error("the `semantic` ranker has no model")
                    .hint("run `muaz runtime install embeddings`")
            })?;
            blocking(move || Embedder::load(&dir).map(Arc::new)).await
        };
        let embedder = self.embedder.get_or_try_init(load).await?.clone();
        blocking(move || embedder.embed(&texts)).await
    }

    /// In the shelf's order. The work goes on if the caller gives up, so its next search finds it done.
    pub async fn of<'a>(self: &Arc<Self>, shelf: &'a Arc<Shelf>) -> Result<&'a [Vec<f32>]> {
        if !shelf.vectors.initialized() {
            let (this, shelf) = (self.clone(), shelf.clone());
            let work = async move { shelf.vectors.get_or_try_init(|| this.make(&shelf.tools)).await.map(drop) };
            tokio::spawn(work).await.map_err(|error| Code::Internal.error(error))??;
        }
        Ok(shelf.vectors.get().map_or(&[], Vec::as_slice))
    }

    async fn make(&self, tools: &[Arc<Tool>]) -> Result<Vec<Vec<f32>>> {
        let (_alone, services) = (self.making.lock().await, &self.connectors.services);
        let (known, mut vectors) = (self.connectors.known().await?, Vec::new());
        for tools in tools.chunk_by(|a, b| a.server == b.server) {
            let path = Memory::vectors_document(&tools[0].server);
            let listed = known.entries.get(&tools[0].server).map(|entry| entry.usable_tools()).unwrap_or_default();
            let keys: Vec<Key> = tools.iter().map(|tool| key(tool)).collect();
            let current: HashSet<Key> = listed.iter().map(|tool| key(tool)).chain(keys.iter().copied()).collect();
            let stored = services.bytes(&path).await?;
            let records = stored.as_chunks::<RECORD>().0.iter().filter_map(|record| record.split_first_chunk());
            let mut kept: HashMap<Key, Vec<u8>> =
                records.filter(|(key, _)| current.contains(*key)).map(|(key, vector)| (*key, vector.into())).collect();

            let missing: Vec<(&Key, &Arc<Tool>)> =
                keys.iter().zip(tools).filter(|(key, _)| !kept.contains_key(*key)).collect();
            for missing in missing.chunks(STORED_TOGETHER) {
                let made = self.embed(missing.iter().map(|(_, tool)| text(tool)).collect()).await?;
                kept.extend(missing.iter().zip(made).map(|((key, _), vector)| (**key, pack(&vector))));
                let document: Vec<&[u8]> = kept.iter().flat_map(|(key, vector)| [&key[..], vector]).collect();
                services.store.documents.put(&path, &document.concat()).await?;
            }
            vectors.extend(keys.iter().map(|key| unpack(&kept[key])));
        }
        Ok(vectors)
    }
}

fn text(tool: &Tool) -> String {
    semantic::tool_text(&Doc::of(tool))
}

fn key(tool: &Tool) -> Key {
    let digest = Sha256::new().chain_update(Model::REVISION).chain_update(text(tool)).finalize();
    std::array::from_fn(|at| digest[at])
}

fn pack(vector: &[f32]) -> Vec<u8> {
    vector.iter().flat_map(|part| ((part * SCALE).round() as i16).to_le_bytes()).collect()
}

fn unpack(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().map(|part| f32::from(i16::from_le_bytes(*part)) / SCALE).collect()
}

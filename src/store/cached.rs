//! A value made from documents, and made again only when one of them has changed.

use std::sync::Arc;

use tokio::sync::Mutex;

use super::Documents;
use crate::error::Result;

pub struct Cached<T>(Mutex<Option<(Vec<u8>, Arc<T>)>>);

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Cached<T> {
    /// The value as it was last made, which may be stale.
    pub async fn last(&self) -> Option<Arc<T>> {
        self.0.lock().await.as_ref().map(|(_, value)| value.clone())
    }

    /// The store is asked every time, so the value is never older than the call.
    pub async fn get<F: Future<Output = Result<T>>>(
        &self,
        documents: &Documents,
        sources: &[impl AsRef<str>],
        make: impl FnOnce() -> F,
    ) -> Result<Arc<T>> {
        let paths: Vec<&str> = sources.iter().map(AsRef::as_ref).collect();
        let stamp = documents.port.stamp(&paths).await?;
        let mut cached = self.0.lock().await;
        match &*cached {
            Some((known, value)) if *known == stamp => Ok(value.clone()),
            _ => Ok(cached.insert((stamp, Arc::new(Box::pin(make()).await?))).1.clone()),
        }
    }
}

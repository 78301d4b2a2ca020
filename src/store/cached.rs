//! A value made from documents, and made again only when one of them has changed.

use std::sync::{Arc, Mutex};

use super::Documents;
use crate::error::{Result, lock};

pub struct Cached<T> {
    /// With the stamp of the documents that it was made from.
    last: Mutex<Option<(Vec<u8>, Arc<T>)>>,
    making: tokio::sync::Mutex<()>,
}

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self { last: Mutex::default(), making: Default::default() }
    }
}

impl<T> Cached<T> {
    /// The value as it was last made, which may be stale.
    pub fn last(&self) -> Option<Arc<T>> {
        lock(&self.last).as_ref().map(|(_, value)| value.clone())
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
        if let Some(value) = self.made_from(&stamp) {
            return Ok(value);
        }
        let _making = self.making.lock().await;
        if let Some(value) = self.made_from(&stamp) {
            return Ok(value);
        }
        let value = Arc::new(Box::pin(make()).await?);
        *lock(&self.last) = Some((stamp, value.clone()));
        Ok(value)
    }

    fn made_from(&self, stamp: &[u8]) -> Option<Arc<T>> {
        lock(&self.last).as_ref().filter(|(own, _)| own == stamp).map(|(_, value)| value.clone())
    }
}

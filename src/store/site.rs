//! A whole backend, with all its scopes. Only start-up and the operator's commands hold one.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use serde::Serialize;

use super::documents::{self, DocumentPort, Documents};
use super::fence::{Fence, ScopeRecord};
use super::table::{self, Database};
use super::{Journal, Sessions, Store, fs};
use crate::deployment::{Deployment, Scope, StoreLocation};
use crate::egress::Egress;
use crate::error::{Code, Error, Result, lock};

pub struct Site(Kind);

enum Kind {
    Files(PathBuf),
    Table(Arc<dyn Database>),
}

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Census {
    pub documents: u64,
    pub sessions: u64,
    pub audit_records: u64,
    pub usage_records: u64,
    pub secrets: u64,
}

#[derive(Serialize)]
pub struct ScopeSummary {
    pub scope: Scope,
    pub last_activity: Timestamp,
    pub purging: bool,
}

impl Site {
    /// The stores that this binary was built with.
    pub fn built_in() -> Vec<&'static str> {
        let optional = [("mongodb", cfg!(feature = "mongodb")), ("dynamodb", cfg!(feature = "dynamodb"))];
        ["fs", "memory"].into_iter().chain(optional.into_iter().filter_map(|(name, on)| on.then_some(name))).collect()
    }

    pub fn memory() -> Self {
        Self(Kind::Table(Arc::new(table::memory::Memory::default())))
    }

    #[cfg_attr(not(feature = "dynamodb"), expect(unused_variables))]
    pub async fn connect(deployment: &Deployment, egress: &Egress) -> Result<Self> {
        Ok(match &deployment.store {
            StoreLocation::Files(dir) => Self(Kind::Files(dir.clone())),
            StoreLocation::Memory => Self::memory(),
            #[cfg(feature = "mongodb")]
            StoreLocation::MongoDb(url) => {
                let (plaintext, rests) = (deployment.store_allows_plaintext, deployment.tenant.is_some());
                let database = table::mongodb::Mongo::connect(url, plaintext, rests).await?;
                Self(Kind::Table(Arc::new(database)))
            }
            #[cfg(not(feature = "mongodb"))]
            StoreLocation::MongoDb(_) => return Err(not_built("mongodb")),
            #[cfg(feature = "dynamodb")]
            StoreLocation::DynamoDb { table } => Self(Kind::Table(Arc::new(
                table::dynamodb::Dynamo::connect(table, deployment.dynamodb_endpoint.as_ref(), egress).await?,
            ))),
            #[cfg(not(feature = "dynamodb"))]
            StoreLocation::DynamoDb { .. } => return Err(not_built("dynamodb")),
        })
    }

    /// Where the data is, without any password.
    pub fn describe(&self) -> String {
        match &self.0 {
            Kind::Files(dir) => format!("files in {}", dir.display()),
            Kind::Table(database) => database.describe(),
        }
    }

    /// Checks the database's shape, and makes the indexes that muaz may make.
    pub async fn verify(&self) -> Result<()> {
        match &self.0 {
            Kind::Files(_) => Ok(()),
            Kind::Table(database) => database.verify().await,
        }
    }

    /// Checks the database and one scope's store side by side. A misshapen table explains whatever else fails.
    pub async fn check(&self, store: &Store) -> Result<()> {
        let (shape, scope) = tokio::join!(self.verify(), store.fence.observe());
        shape.and(scope).map(|()| *lock(&store.checked_at) = Some(Instant::now()))
    }

    pub fn open(&self, scope: &Scope) -> Result<Store> {
        let backend = match &self.0 {
            Kind::Files(dir) => fs::open(dir, scope)?,
            Kind::Table(database) => table::open(database.table(scope)),
        };
        let fence = Arc::new(Fence::new(backend.documents.clone(), scope.clone()));
        let documents = |port: Arc<dyn DocumentPort>, check_path| Documents { port, fence: fence.clone(), check_path };
        Ok(Store {
            documents: documents(backend.documents, documents::check_layout),
            secret_records: documents(backend.secret_records, |_| Ok(())),
            keychain_names: documents(backend.keychain_names, |_| Ok(())),
            sessions: Sessions { port: backend.sessions, fence: fence.clone() },
            journal: Journal { port: backend.journal, fence: fence.clone() },
            sweeper: backend.sweeper,
            checked_at: Arc::default(),
            fence,
        })
    }

    pub async fn scopes(&self) -> Result<Vec<ScopeSummary>> {
        let records = match &self.0 {
            Kind::Files(dir) => fs::scope_records(dir)?,
            Kind::Table(database) => database.every_scopes(&table::scope_record_key()).await?,
        };
        let mut scopes = Vec::new();
        for (name, bytes) in records {
            let ScopeRecord { scope, created_at, purging, .. } =
                ScopeRecord::parse(&bytes).map_err(|error| error.within(name))?;
            let store = self.open(&scope)?;
            let session = store.sessions.list(None, 1).await?.items.pop().map(|session| session.updated_at);
            let audit = store.journal.page::<serde_json::Value>(super::Stream::Audit, None, 1).await?.items.pop();
            let last_activity = session.max(audit.map(|entry| entry.at)).unwrap_or(created_at);
            scopes.push(ScopeSummary { scope, last_activity, purging });
        }
        scopes.sort_by(|a, b| a.scope.cmp(&b.scope));
        Ok(scopes)
    }

    /// What a scope has stored, or nothing if there is no trace of it.
    pub async fn census(&self, scope: &Scope) -> Result<Option<Census>> {
        let store = self.open(scope)?;
        let (record, census) = tokio::try_join!(store.fence.read_to_purge(), store.sweeper.census())?;
        Ok((record.is_some() || census != Census::default()).then_some(census))
    }

    /// Erases a scope. `elsewhere` erases what it has outside the store, once nothing can add to that.
    pub async fn purge(&self, scope: &Scope, elsewhere: impl Future<Output = Result<()>>) -> Result<Census> {
        let store = self.open(scope)?;
        store.fence.shut().await?;
        let census = store.sweeper.census().await?;
        elsewhere.await?;
        store.sweeper.sweep().await?;
        store.fence.remove().await?;
        Ok(census)
    }
}

#[cfg_attr(all(feature = "mongodb", feature = "dynamodb"), expect(dead_code))]
fn not_built(feature: &str) -> Error {
    Code::InvalidEnvironment
        .error(format_args!("MUAZ_STORE names {feature}, and this muaz was built without it"))
        .hint(format_args!("build one that has it: `cargo install --path . --locked --features {feature}`"))
}

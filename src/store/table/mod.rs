//! Every backend that is a table of rows: memory, MongoDB and DynamoDB.
//!
//! A backend implements the narrow [`Table`]; large values, leases, listing and purge are built on
//! that here, once. The keys of a scope are:
//!
//! | Key | Holds |
//! | --- | --- |
//! | `doc/<path>` | a document |
//! | `secret/<name>`, `keychain/<name>` | the vault's records |
//! | `session/<id>` | a session's title, lease and times; the only rows in the recency index |
//! | `event/<id>/<seq>` | the records of one append, from `seq` on |
//! | `audit/<id>`, `usage/<id>` | journal entries |
//! | `chunk/<key>\t<version>/<n>` | the parts of a large value |
//! | `loose/<id>` | names a large value whose parts may be left over |

#[cfg(feature = "dynamodb")]
pub mod dynamodb;
mod limited;
pub mod memory;
#[cfg(feature = "mongodb")]
pub mod mongodb;
mod ports;
mod rows;
mod sessions;

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use self::limited::Limited;
use self::ports::Prefixed;
use self::rows::Rows;
use super::Backend;
use super::fence::RECORD;
use crate::deployment::Scope;
use crate::error::Result;

/// How long one operation on a database may take, retries included.
const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(5);
/// How many may be under way. Each running turn asks twice a second whether it is to be cancelled.
const AT_ONCE: u32 = 64;

/// All that a gateway's callers are told of a database's failure.
#[cfg(any(feature = "mongodb", feature = "dynamodb"))]
const OUTAGE: &str = "the store does not answer";

const DOCUMENTS: &str = "doc/";
const SECRETS: &str = "secret/";
const KEYCHAIN: &str = "keychain/";
const SESSIONS: &str = "session/";

#[derive(Clone, Debug)]
pub struct Row {
    pub key: String,
    /// Random, and new at each write.
    pub version: String,
    pub data: Bytes,
    /// How many chunk rows hold the value, if it is too large for `data`.
    pub chunks: u32,
    pub recency: Option<String>,
}

#[derive(Clone, Copy)]
pub enum Expect<'a> {
    Anything,
    Absent,
    Version(&'a str),
}

/// The keys strictly between two others, in byte order. Neither bound is ever a key itself, unless
/// it comes from a previous page.
#[derive(Clone, Debug)]
pub struct Range {
    pub above: String,
    pub below: String,
    pub descending: bool,
    /// False where only keys are wanted, so that a backend may leave `data` empty.
    #[cfg_attr(not(any(feature = "mongodb", feature = "dynamodb")), expect(dead_code))]
    pub with_data: bool,
}

/// One scope's rows. Reads see every write that has been acknowledged, except that `recent` may lag.
#[async_trait]
pub trait Table: Send + Sync {
    async fn get(&self, key: &str) -> Result<Option<Row>>;
    /// Tells whether the expectation held.
    async fn put(&self, row: &Row, expect: Expect<'_>) -> Result<bool>;
    /// Writes small rows in few requests. One whose key is taken may be left as it was.
    async fn add_all(&self, rows: Vec<Row>) -> Result<()>;
    /// Tells whether the row had this version.
    async fn delete(&self, key: &str, version: &str) -> Result<bool>;
    async fn delete_all(&self, keys: Vec<String>) -> Result<()>;
    /// Fewer than `count` rows only if there are no more.
    async fn range(&self, range: &Range, count: usize) -> Result<Vec<Row>>;
    /// Rows by descending `recency`, from below `before`.
    async fn recent(&self, before: &str, count: usize) -> Result<Vec<Row>>;
}

#[async_trait]
pub trait Database: Send + Sync {
    fn describe(&self) -> String;
    fn table(&self, scope: &Scope) -> Arc<dyn Table>;
    async fn verify(&self) -> Result<()>;
    /// Each scope that has `key`, and the data under it. For operators: it may read the whole database.
    async fn every_scopes(&self, key: &str) -> Result<Vec<(String, Bytes)>>;
}

impl Range {
    pub fn prefix(prefix: &str) -> Self {
        // The bounds hold a character that no key has, so a key equal to the prefix is inside them.
        let above = match prefix.char_indices().last() {
            Some((at, last)) => format!("{}{}{}", &prefix[..at], before(last), char::MAX),
            None => " ".into(),
        };
        Self { above, below: format!("{prefix}{}", char::MAX), descending: false, with_data: true }
    }

    pub fn keys_only(self) -> Self {
        Self { with_data: false, ..self }
    }
}

fn before(character: char) -> char {
    ('\0'..character).next_back().unwrap_or('\0')
}

pub fn scope_record_key() -> String {
    format!("{DOCUMENTS}{RECORD}")
}

pub(super) fn open(table: Arc<dyn Table>) -> Backend {
    let rows = Rows(Arc::new(Limited::new(table)));
    let prefixed = |prefix| Arc::new(Prefixed { rows: rows.clone(), prefix });
    Backend {
        documents: prefixed(DOCUMENTS),
        secret_records: prefixed(SECRETS),
        keychain_names: prefixed(KEYCHAIN),
        sessions: Arc::new(sessions::Logs(rows.clone())),
        journal: Arc::new(rows.clone()),
        sweeper: Arc::new(rows),
    }
}

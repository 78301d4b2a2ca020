//! MongoDB: one collection, whose `_id` is the scope and the row's key.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::TryStreamExt;
use mongodb::bson::spec::BinarySubtype;
use mongodb::bson::{Binary, Document, doc};
use mongodb::error::{ErrorKind, InsertManyError, WriteFailure};
use mongodb::options::{
    Acknowledgment, ClientOptions, Collation, IndexOptions, ReadConcern, ReadPreference, ServerAddress,
    ServerMonitoringMode, Tls, WriteConcern,
};
use mongodb::{Client, Collection, IndexModel};

use super::{AT_ONCE, Database, Expect, OUTAGE, Range, Row, TIMEOUT, Table};
use crate::deployment::Scope;
use crate::error::{Code, Error, Result, lock};
use crate::redact::Secret;

const COLLECTION: &str = "records";
/// An open driver wakes twice a second and holds threads of the server, which a hub's idle tenants cannot all afford.
const REST_AFTER: Duration = Duration::from_secs(10);
const DUPLICATE_KEY: i32 = 11000;
/// Ends the scope in a key. No scope holds a control character, so no scope's keys begin with another's.
const SEPARATOR: char = '\u{1f}';

#[derive(Clone)]
pub struct Mongo {
    link: Arc<Link>,
    address: Arc<str>,
}

struct Link {
    options: ClientOptions,
    database: String,
    /// Whether it lets go of the server when it is not in use.
    rests: bool,
    /// The driver's handle, and when it was last used.
    open: Mutex<Option<(Collection<Document>, Instant)>>,
}

struct Scoped {
    mongo: Mongo,
    prefix: String,
}

impl Mongo {
    pub async fn connect(url: &Secret, allow_plaintext: bool, rests: bool) -> Result<Self> {
        let invalid =
            |cause: &dyn std::fmt::Display| Code::InvalidEnvironment.error(format_args!("MUAZ_STORE: {cause}"));
        let parsed = tokio::time::timeout(TIMEOUT, ClientOptions::parse(url.expose()).into_future()).await;
        let mut options =
            parsed.map_err(|_| invalid(&"the SRV lookup timed out"))?.map_err(|error| match &*error.kind {
                // The parser quotes what it could not read, which in a malformed string may be the password.
                ErrorKind::InvalidArgument { .. } if url.expose().contains('@') => {
                    invalid(&"not a valid MongoDB connection string")
                        .hint("percent-encode any of `:/?#[]@` in the password")
                }
                kind => invalid(kind),
            })?;
        let verified = matches!(&options.tls, Some(Tls::Enabled(tls)) if tls.allow_invalid_certificates != Some(true));
        if let Some(remote) =
            options.hosts.iter().find(|host| !is_loopback(host)).filter(|_| !verified && !allow_plaintext)
        {
            return Err(invalid(&format_args!("the connection to MongoDB at {remote} would not use verified TLS"))
                .hint("add `tls=true`, or set MUAZ_STORE_ALLOW_PLAINTEXT=1 on a network that you trust"));
        }
        // Leases and swaps are sound only if a read sees every acknowledged write, and a failover loses none.
        options.selection_criteria = Some(ReadPreference::Primary.into());
        // Otherwise a read could show a write that a failover then takes back, and later appends would leave a gap.
        options.read_concern = Some(ReadConcern::majority());
        options.write_concern = Some(WriteConcern::builder().w(Acknowledgment::Majority).w_timeout(TIMEOUT).build());
        options.server_selection_timeout.get_or_insert(TIMEOUT - Duration::from_secs(1));
        // The default of two makes the reads that a start or a turn sends together queue for connections.
        options.max_connecting.get_or_insert(8);
        options.app_name.get_or_insert_with(|| "muaz".into());

        if rests {
            // Streaming takes a second connection to each server.
            options.server_monitoring_mode.get_or_insert(ServerMonitoringMode::Poll);
        } else {
            // The default of ten is all that 1,000 running turns' polls take, of a server 5 ms away.
            options.max_pool_size.get_or_insert(AT_ONCE);
        }

        let name = options.default_database.clone().unwrap_or_else(|| "muaz".into());
        let hosts: Vec<String> = options.hosts.iter().map(ToString::to_string).collect();
        let address = format!("mongodb://{}/{name}", hosts.join(",")).into();
        let link = Arc::new(Link { options, database: name, rests, open: Mutex::default() });
        link.records().map_err(|error| invalid(&error.kind))?;
        Ok(Self { link, address })
    }

    /// The driver has no time limit of its own on a socket. Dropping one of its futures midway is not
    /// safe, so the operation runs as a task and only the waiting is cut short.
    async fn run<T, F>(&self, operation: impl FnOnce(Collection<Document>) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = mongodb::error::Result<T>> + Send + 'static,
    {
        let records = self.link.records().map_err(|error| self.failure(&error.kind))?;
        match tokio::time::timeout(TIMEOUT, tokio::spawn(operation(records))).await {
            Ok(Ok(Ok(value))) => Ok(value),
            Ok(Ok(Err(error))) => Err(self.failure(&error.kind)),
            Ok(Err(error)) => Err(self.failure(&error)),
            Err(_) => Err(self.failure(&format_args!("no answer in {} seconds", TIMEOUT.as_secs()))),
        }
    }

    fn failure(&self, cause: &dyn std::fmt::Display) -> Error {
        Code::StoreUnavailable.error(format_args!("MongoDB at {} failed: {cause}", self.address)).for_operator(OUTAGE)
    }
}

impl Link {
    fn records(self: &Arc<Self>) -> mongodb::error::Result<Collection<Document>> {
        let mut open = lock(&self.open);
        let records = match open.take() {
            Some((records, _)) => records,
            None => {
                let records =
                    Client::with_options(self.options.clone())?.database(&self.database).collection(COLLECTION);
                if self.rests {
                    tokio::spawn(self.clone().rest());
                }
                records
            }
        };
        Ok(open.insert((records, Instant::now())).0.clone())
    }

    /// Ends by dropping the handle. An operation that is under way has one of its own.
    async fn rest(self: Arc<Self>) {
        let unused_for = || {
            let mut open = lock(&self.open);
            open.take_if(|(_, used)| used.elapsed() >= REST_AFTER);
            open.as_ref().map(|(_, used)| used.elapsed())
        };
        while let Some(so_far) = unused_for() {
            tokio::time::sleep(REST_AFTER.saturating_sub(so_far)).await;
        }
    }
}

fn is_loopback(address: &ServerAddress) -> bool {
    match address {
        ServerAddress::Tcp { host, .. } => host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()),
        ServerAddress::Unix { .. } => true,
        _ => false,
    }
}

#[async_trait]
impl Database for Mongo {
    fn describe(&self) -> String {
        self.address.to_string()
    }

    fn table(&self, scope: &Scope) -> Arc<dyn Table> {
        Arc::new(Scoped { mongo: self.clone(), prefix: format!("{scope}{SEPARATOR}") })
    }

    async fn verify(&self) -> Result<()> {
        let options = IndexOptions::builder().name("recency".to_owned()).sparse(true);
        let options = options.collation(Collation::builder().locale("simple").build()).build();
        let index = IndexModel::builder().keys(doc! {"recency": 1}).options(options).build();
        self.run(async |records| records.create_index(index).await.map(drop)).await
    }

    async fn every_scopes(&self, key: &str) -> Result<Vec<(String, Bytes)>> {
        // One probe of the index for each scope, instead of a scan of every row.
        let (mut found, mut above) = (Vec::new(), String::new());
        loop {
            let filter = doc! {"_id": {"$gt": &above}};
            let next = async |records: Collection<Document>| {
                records.find_one(filter).sort(doc! {"_id": 1}).projection(doc! {"_id": 1}).await
            };
            let Some(first) = self.run(next).await? else { return Ok(found) };
            let scope = first.get_str("_id").unwrap_or_default().split(SEPARATOR).next().unwrap_or_default();
            let table = Scoped { mongo: self.clone(), prefix: format!("{scope}{SEPARATOR}") };
            found.extend(table.get(key).await?.map(|row| (scope.to_owned(), row.data)));
            above = table.id(&char::MAX.to_string());
        }
    }
}

impl Scoped {
    fn id(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    fn row(&self, stored: &Document) -> Row {
        let unscoped = |field: &str| Some(stored.get_str(field).ok()?.strip_prefix(&self.prefix)?.to_owned());
        Row {
            key: unscoped("_id").unwrap_or_default(),
            version: stored.get_str("version").unwrap_or_default().into(),
            data: stored.get_binary_generic("data").cloned().unwrap_or_default().into(),
            chunks: stored.get_i32("chunks").unwrap_or_default().cast_unsigned(),
            recency: unscoped("recency"),
        }
    }

    fn stored(&self, row: &Row) -> Document {
        let data = Binary { subtype: BinarySubtype::Generic, bytes: row.data.to_vec() };
        let mut stored = doc! {"_id": self.id(&row.key), "version": &row.version, "data": data};
        if row.chunks > 0 {
            stored.insert("chunks", row.chunks.cast_signed());
        }
        if let Some(recency) = &row.recency {
            stored.insert("recency", self.id(recency));
        }
        stored
    }

    async fn find(&self, field: &str, range: &Range, count: usize) -> Result<Vec<Row>> {
        let filter = doc! {field: {"$gt": self.id(&range.above), "$lt": self.id(&range.below)}};
        let order = doc! {field: if range.descending { -1 } else { 1 }};
        let projection = if range.with_data {
            doc! {}
        } else {
            doc! {"_id": 1}
        };
        let find = async move |records: Collection<Document>| {
            let query = records.find(filter).sort(order).projection(projection);
            query.limit(count as i64).batch_size(count as u32).await?.try_collect::<Vec<_>>().await
        };
        Ok(self.mongo.run(find).await?.iter().map(|stored| self.row(stored)).collect())
    }
}

#[async_trait]
impl Table for Scoped {
    async fn get(&self, key: &str) -> Result<Option<Row>> {
        let filter = doc! {"_id": self.id(key)};
        Ok(self.mongo.run(async |records| records.find_one(filter).await).await?.map(|stored| self.row(&stored)))
    }

    async fn put(&self, row: &Row, expect: Expect<'_>) -> Result<bool> {
        let stored = self.stored(row);
        let filter = match expect {
            Expect::Absent => None,
            Expect::Anything => Some(doc! {"_id": self.id(&row.key)}),
            Expect::Version(version) => Some(doc! {"_id": self.id(&row.key), "version": version}),
        };
        let upsert = matches!(expect, Expect::Anything);
        let put = async move |records: Collection<Document>| match filter {
            Some(filter) => Ok(records.replace_one(filter, stored).upsert(upsert).await?.matched_count == 1 || upsert),
            None => records.insert_one(stored).await.map(|_| true).or_else(|error| match &*error.kind {
                ErrorKind::Write(WriteFailure::WriteError(failure)) if failure.code == DUPLICATE_KEY => Ok(false),
                _ => Err(error),
            }),
        };
        self.mongo.run(put).await
    }

    async fn add_all(&self, rows: Vec<Row>) -> Result<()> {
        let stored: Vec<Document> = rows.iter().map(|row| self.stored(row)).collect();
        let only_taken = |failure: &InsertManyError| {
            failure.write_concern_error.is_none()
                && failure.write_errors.iter().flatten().all(|error| error.code == DUPLICATE_KEY)
        };
        let add = async move |records: Collection<Document>| match records.insert_many(stored).ordered(false).await {
            Err(error) if !matches!(&*error.kind, ErrorKind::InsertMany(failure) if only_taken(failure)) => Err(error),
            _ => Ok(()),
        };
        self.mongo.run(add).await
    }

    async fn delete(&self, key: &str, version: &str) -> Result<bool> {
        let filter = doc! {"_id": self.id(key), "version": version};
        Ok(self.mongo.run(async |records| records.delete_one(filter).await).await?.deleted_count == 1)
    }

    async fn delete_all(&self, keys: Vec<String>) -> Result<()> {
        let filter = doc! {"_id": {"$in": keys.iter().map(|key| self.id(key)).collect::<Vec<_>>()}};
        self.mongo.run(async |records| records.delete_many(filter).await.map(drop)).await
    }

    async fn range(&self, range: &Range, count: usize) -> Result<Vec<Row>> {
        self.find("_id", range, count).await
    }

    async fn recent(&self, before: &str, count: usize) -> Result<Vec<Row>> {
        self.find("recency", &Range { below: before.into(), descending: true, ..Range::prefix("") }, count).await
    }
}

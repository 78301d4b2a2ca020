//! DynamoDB: one table, whose partition key is exactly the scope.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_dynamodb::operation::query::builders::QueryFluentBuilder;
use aws_sdk_dynamodb::primitives::Blob;
use aws_sdk_dynamodb::types::AttributeValue::{self, B, N, S};
use aws_sdk_dynamodb::types::{
    DeleteRequest, KeySchemaElement, KeyType, ProjectionType, PutRequest, ScalarAttributeType, TableDescription,
    WriteRequest,
};
use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::rows::CONCURRENCY;
use super::{Database, Expect, OUTAGE, Range, Row, TIMEOUT, Table};
use crate::deployment::Scope;
use crate::egress::{Egress, aws};
use crate::error::{Code, Error, Result, causes};

const INDEX: &str = "gsi1";
const BATCH: usize = 25;
const ATTEMPTS: u32 = 8;
const FIRST_BACKOFF: Duration = Duration::from_millis(25);

type Item = HashMap<String, AttributeValue>;

#[derive(Clone)]
pub struct Dynamo {
    client: Client,
    name: String,
}

struct Scoped {
    dynamo: Dynamo,
    partition: AttributeValue,
}

impl Dynamo {
    pub async fn connect(name: &str, endpoint: Option<&url::Url>, egress: &Egress) -> Result<Self> {
        let retries = RetryConfig::standard().with_max_attempts(ATTEMPTS).with_initial_backoff(FIRST_BACKOFF);
        let timeouts = TimeoutConfig::builder().operation_timeout(TIMEOUT).build();
        let config = aws::loader(egress).retry_config(retries).timeout_config(timeouts).load().await;
        if config.region().is_none() {
            return Err(Code::InvalidEnvironment
                .error("MUAZ_STORE names DynamoDB, but there is no region")
                .hint("set AWS_REGION"));
        }
        let own = aws_sdk_dynamodb::config::Builder::from(&config);
        let own = endpoint.into_iter().fold(own, |own, url| own.endpoint_url(url.as_str()));
        Ok(Self { client: Client::from_conf(own.build()), name: name.into() })
    }

    fn failure<E: std::error::Error + ProvideErrorMetadata + 'static>(&self, error: SdkError<E>) -> Error {
        match error.code() {
            Some("ResourceNotFoundException") => self.misshapen("does not exist"),
            _ => self.unavailable(&causes(&error)),
        }
    }

    fn unavailable(&self, cause: &str) -> Error {
        Code::StoreUnavailable
            .error(format_args!("the DynamoDB table `{}` failed: {cause}", self.name))
            .for_operator(OUTAGE)
    }

    fn misshapen(&self, cause: &str) -> Error {
        Code::StoreUnavailable
            .error(format_args!("the DynamoDB table `{}` {cause}", self.name))
            .hint(format_args!(
                "muaz never creates it; this does:\n\
             aws dynamodb create-table --table-name {} --billing-mode PAY_PER_REQUEST \\\n  \
             --attribute-definitions AttributeName=PK,AttributeType=S AttributeName=SK,AttributeType=S \
             AttributeName=GSI1PK,AttributeType=S AttributeName=GSI1SK,AttributeType=S \\\n  \
             --key-schema AttributeName=PK,KeyType=HASH AttributeName=SK,KeyType=RANGE \\\n  \
             --global-secondary-indexes 'IndexName={INDEX},KeySchema=[{{AttributeName=GSI1PK,KeyType=HASH}},\
             {{AttributeName=GSI1SK,KeyType=RANGE}}],Projection={{ProjectionType=ALL}}'",
                self.name
            ))
            .for_operator(OUTAGE)
    }

    /// Turns a failed condition into `false`.
    fn held<T, E: std::error::Error + ProvideErrorMetadata + 'static>(
        &self,
        outcome: Result<T, SdkError<E>>,
    ) -> Result<bool> {
        match outcome {
            Ok(_) => Ok(true),
            Err(error) if error.code() == Some("ConditionalCheckFailedException") => Ok(false),
            Err(error) => Err(self.failure(error)),
        }
    }
}

fn has_keys(table: &TableDescription, schema: &[KeySchemaElement], hash: &str, range: &str) -> bool {
    [(hash, KeyType::Hash), (range, KeyType::Range)].iter().all(|(name, role)| {
        let mut attributes = table.attribute_definitions().iter();
        schema.iter().any(|key| key.attribute_name() == *name && key.key_type() == role)
            && attributes.any(|key| key.attribute_name() == *name && *key.attribute_type() == ScalarAttributeType::S)
    })
}

fn row(mut item: Item) -> Row {
    let mut text = |name: &str| item.remove(name).and_then(|value| value.as_s().or(value.as_n()).ok().cloned());
    Row {
        key: text("SK").unwrap_or_default(),
        version: text("version").unwrap_or_default(),
        chunks: text("chunks").and_then(|count| count.parse().ok()).unwrap_or_default(),
        recency: text("GSI1SK"),
        data: if let Some(B(data)) = item.remove("data") { data.into_inner().into() } else { Bytes::new() },
    }
}

#[async_trait]
impl Database for Dynamo {
    fn describe(&self) -> String {
        format!("dynamodb://{}", self.name)
    }

    fn table(&self, scope: &Scope) -> Arc<dyn Table> {
        Arc::new(Scoped { dynamo: self.clone(), partition: S(scope.to_string()) })
    }

    async fn verify(&self) -> Result<()> {
        let table = match self.client.describe_table().table_name(&self.name).send().await {
            Ok(reply) => reply.table.ok_or_else(|| self.misshapen("does not exist"))?,
            // A role held to one tenant's keys need not be allowed to describe the table.
            Err(error) if error.code() == Some("AccessDeniedException") => return Ok(()),
            Err(error) => return Err(self.failure(error)),
        };
        if !has_keys(&table, table.key_schema(), "PK", "SK") {
            return Err(self.misshapen("does not have the string keys PK and SK"));
        }
        let indexed = table.global_secondary_indexes().iter().any(|index| {
            index.index_name() == Some(INDEX)
                && has_keys(&table, index.key_schema(), "GSI1PK", "GSI1SK")
                && index.projection().and_then(|projection| projection.projection_type()) == Some(&ProjectionType::All)
        });
        if indexed { Ok(()) } else { Err(self.misshapen("lacks the index gsi1 on GSI1PK and GSI1SK, projecting ALL")) }
    }

    async fn every_scopes(&self, key: &str) -> Result<Vec<(String, Bytes)>> {
        let scan = self.client.scan().table_name(&self.name).consistent_read(true).filter_expression("SK = :key");
        let items = scan.expression_attribute_values(":key", S(key.into())).into_paginator().items().send();
        let items = items.try_collect().await.map_err(|error| self.failure(error))?;
        let scope = |item: &Item| item.get("PK").and_then(|scope| scope.as_s().ok()).cloned().unwrap_or_default();
        Ok(items.into_iter().map(|item| (scope(&item), row(item).data)).collect())
    }
}

impl Scoped {
    fn key(&self, key: &str) -> Item {
        Item::from([("PK".into(), self.partition.clone()), ("SK".into(), S(key.into()))])
    }

    fn query(&self, condition: &str) -> QueryFluentBuilder {
        let query = self.dynamo.client.query().table_name(&self.dynamo.name).key_condition_expression(condition);
        query.expression_attribute_values(":scope", self.partition.clone())
    }

    /// Reads on until there are `count` wanted rows. A page ends at 1 MB, and may be empty with more to come.
    async fn collect(
        &self,
        query: QueryFluentBuilder,
        count: usize,
        wanted: impl Fn(&Row) -> bool,
    ) -> Result<Vec<Row>> {
        let (mut rows, mut start) = (Vec::new(), None);
        loop {
            let page = query.clone().set_exclusive_start_key(start).limit((count - rows.len() + 1) as i32).send().await;
            let page = page.map_err(|error| self.dynamo.failure(error))?;
            rows.extend(page.items.into_iter().flatten().map(row).filter(&wanted));
            start = page.last_evaluated_key.filter(|key| !key.is_empty());
            if start.is_none() || rows.len() >= count {
                rows.truncate(count);
                return Ok(rows);
            }
        }
    }

    fn item(&self, row: &Row) -> Item {
        let mut item = self.key(&row.key);
        item.extend([("version".into(), S(row.version.clone())), ("data".into(), B(Blob::new(row.data.to_vec())))]);
        if row.chunks > 0 {
            item.insert("chunks".into(), N(row.chunks.to_string()));
        }
        if let Some(recency) = &row.recency {
            item.extend([("GSI1PK".into(), self.partition.clone()), ("GSI1SK".into(), S(recency.clone()))]);
        }
        item
    }

    async fn write_all(&self, writes: Vec<WriteRequest>) -> Result<()> {
        let batches: Vec<Vec<WriteRequest>> = writes.chunks(BATCH).map(<[WriteRequest]>::to_vec).collect();
        stream::iter(batches).map(|batch| self.write_batch(batch)).buffer_unordered(CONCURRENCY).try_collect().await
    }

    async fn write_batch(&self, mut left: Vec<WriteRequest>) -> Result<()> {
        let Dynamo { client, name } = &self.dynamo;
        let backoff = ExponentialBuilder::new().with_jitter().with_min_delay(FIRST_BACKOFF).with_max_delay(TIMEOUT);
        for pause in backoff.with_max_times(2 * ATTEMPTS as usize).build() {
            let reply = client.batch_write_item().request_items(name, left).send().await;
            let unprocessed = reply.map_err(|error| self.dynamo.failure(error))?.unprocessed_items;
            left = unprocessed.and_then(|mut tables| tables.remove(name)).unwrap_or_default();
            if left.is_empty() {
                return Ok(());
            }
            tokio::time::sleep(pause).await;
        }
        Err(self.dynamo.unavailable("it keeps throttling writes"))
    }
}

#[async_trait]
impl Table for Scoped {
    async fn get(&self, key: &str) -> Result<Option<Row>> {
        let get = self.dynamo.client.get_item().table_name(&self.dynamo.name).set_key(Some(self.key(key)));
        Ok(get.consistent_read(true).send().await.map_err(|error| self.dynamo.failure(error))?.item.map(row))
    }

    async fn put(&self, row: &Row, expect: Expect<'_>) -> Result<bool> {
        let put = self.dynamo.client.put_item().table_name(&self.dynamo.name).set_item(Some(self.item(row)));
        let put = match expect {
            Expect::Anything => put,
            Expect::Absent => put.condition_expression("attribute_not_exists(PK)"),
            Expect::Version(version) => {
                put.condition_expression("version = :seen").expression_attribute_values(":seen", S(version.into()))
            }
        };
        self.dynamo.held(put.send().await)
    }

    async fn delete(&self, key: &str, version: &str) -> Result<bool> {
        let delete = self.dynamo.client.delete_item().table_name(&self.dynamo.name).set_key(Some(self.key(key)));
        let delete =
            delete.condition_expression("version = :seen").expression_attribute_values(":seen", S(version.into()));
        self.dynamo.held(delete.send().await)
    }

    async fn add_all(&self, rows: Vec<Row>) -> Result<()> {
        let puts = rows.iter().map(|row| PutRequest::builder().set_item(Some(self.item(row))).build().ok());
        let writes = puts.map(|put| WriteRequest::builder().set_put_request(put).build()).collect();
        self.write_all(writes).await
    }

    async fn delete_all(&self, keys: Vec<String>) -> Result<()> {
        let deletes = keys.iter().map(|key| DeleteRequest::builder().set_key(Some(self.key(key))).build().ok());
        let writes = deletes.map(|delete| WriteRequest::builder().set_delete_request(delete).build()).collect();
        self.write_all(writes).await
    }

    async fn range(&self, range: &Range, count: usize) -> Result<Vec<Row>> {
        let query = self
            .query("PK = :scope AND SK BETWEEN :above AND :below")
            .expression_attribute_values(":above", S(range.above.clone()))
            .expression_attribute_values(":below", S(range.below.clone()))
            .set_projection_expression((!range.with_data).then(|| "SK".into()))
            .scan_index_forward(!range.descending)
            .consistent_read(true);
        // BETWEEN includes its bounds.
        self.collect(query, count, |row| row.key != range.above && row.key != range.below).await
    }

    async fn recent(&self, before: &str, count: usize) -> Result<Vec<Row>> {
        let query = self.query("GSI1PK = :scope AND GSI1SK < :before").index_name(INDEX).scan_index_forward(false);
        self.collect(query.expression_attribute_values(":before", S(before.into())), count, |_| true).await
    }
}

//! The real database servers that `scripts/test` starts, reached without muaz's own code.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::TryStreamExt;
use mongodb::bson::{Binary, Document, doc, spec::BinarySubtype};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::{Home, KEY_A, Value, client, json, provided};

#[derive(Clone, Copy, PartialEq)]
pub enum Database {
    Mongo,
    Dynamo,
}

/// A stored row, whichever database holds it.
#[derive(Clone, Debug, serde::Deserialize)]
pub struct Raw {
    pub scope: String,
    pub key: String,
    pub data: String,
    #[serde(default)]
    pub chunks: i32,
    pub recency: Option<String>,
    pub version: String,
}

impl Database {
    /// A hosted scope in a database or table of its own.
    pub async fn home(self, scope: &str) -> Home {
        self.attach(&Home::hosted(scope).await.with("MUAZ_MASTER_KEY", KEY_A)).await
    }

    pub async fn attach(self, home: &Home) -> Home {
        let name = format!("t{}", uuid::Uuid::new_v4().simple());
        if self == Self::Mongo {
            return home.with("MUAZ_STORE", &format!("mongodb://{}/{name}", provided("TEST_MONGODB")));
        }
        let mut table: Value = serde_json::from_str(include_str!("../../../deploy/dynamodb/table.json")).unwrap();
        table["TableName"] = name.as_str().into();
        dynamo("CreateTable", table).await;
        home.with("MUAZ_STORE", &format!("dynamodb://{name}"))
            .with("AWS_ENDPOINT_URL_DYNAMODB", &format!("http://{}", provided("TEST_DYNAMODB")))
    }

    pub fn address(self) -> String {
        provided(if self == Self::Mongo { "TEST_MONGODB" } else { "TEST_DYNAMODB" })
    }

    /// The same install, reaching its database at another address.
    pub fn via(self, home: &Home, address: &str) -> Home {
        let variable = if self == Self::Mongo { "MUAZ_STORE" } else { "AWS_ENDPOINT_URL_DYNAMODB" };
        home.with(variable, &home.env[variable].replace(&self.address(), address))
    }

    /// Every row of every scope.
    pub async fn dump(self, home: &Home) -> Vec<Raw> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        if self == Self::Mongo {
            let stored: Vec<Document> =
                collection(home).await.find(doc! {}).await.unwrap().try_collect().await.unwrap();
            let row = |stored: &Document| {
                let (scope, key) = stored.get_str("_id").unwrap().split_once('\u{1f}').unwrap();
                let (data, version) =
                    (text(stored.get_binary_generic("data").unwrap()), stored.get_str("version").unwrap().into());
                let recency = stored.get_str("recency").ok().map(|recency| recency[scope.len() + 1..].into());
                Raw {
                    scope: scope.into(),
                    key: key.into(),
                    data,
                    chunks: stored.get_i32("chunks").unwrap_or(0),
                    recency,
                    version,
                }
            };
            return stored.iter().map(row).collect();
        }
        let (mut rows, mut scan) = (Vec::new(), json!({"TableName": table(home)}));
        loop {
            let page = dynamo("Scan", scan.clone()).await;
            for item in page["Items"].as_array().unwrap() {
                let field = |name: &str| item[name]["S"].as_str().map(String::from);
                let data = text(&BASE64_STANDARD.decode(item["data"]["B"].as_str().unwrap()).unwrap());
                let chunks = item["chunks"]["N"].as_str().map_or(0, |count| count.parse().unwrap());
                let [scope, key, version] = ["PK", "SK", "version"].map(|name| field(name).unwrap());
                rows.push(Raw { scope, key, data, chunks, recency: field("GSI1SK"), version });
            }
            let Some(next) = page.get("LastEvaluatedKey") else { return rows };
            scan["ExclusiveStartKey"] = next.clone();
        }
    }

    /// Writes a row in the layout that `docs/storage.md` gives.
    pub async fn plant(self, home: &Home, Raw { scope, key, data, chunks, recency, version }: Raw) {
        if self == Self::Mongo {
            let data = Binary { subtype: BinarySubtype::Generic, bytes: data.into() };
            let mut stored =
                doc! {"_id": format!("{scope}\u{1f}{key}"), "version": version, "data": data, "chunks": chunks};
            stored.extend(recency.map(|recency| ("recency".to_owned(), format!("{scope}\u{1f}{recency}").into())));
            collection(home).await.insert_one(stored).await.unwrap();
            return;
        }
        let mut item = json!({"PK": {"S": scope}, "SK": {"S": key}, "version": {"S": version}, "data": {"B": BASE64_STANDARD.encode(data)}});
        item["chunks"] = json!({"N": chunks.to_string()});
        if let Some(recency) = recency {
            (item["GSI1PK"], item["GSI1SK"]) = (json!({"S": scope}), json!({"S": recency}));
        }
        dynamo("PutItem", json!({"TableName": table(home), "Item": item})).await;
    }
}

pub async fn collection(home: &Home) -> mongodb::Collection<Document> {
    mongodb::Client::with_uri_str(&home.env["MUAZ_STORE"])
        .await
        .unwrap()
        .default_database()
        .unwrap()
        .collection("records")
}

fn table(home: &Home) -> &str {
    &home.env["MUAZ_STORE"]["dynamodb://".len()..]
}

pub async fn dynamo(operation: &str, body: Value) -> Value {
    aws(&provided("TEST_DYNAMODB"), "dynamodb", &format!("DynamoDB_20120810.{operation}"), body).await
}

/// The emulators read the signature's scope, and do not check the signature.
pub async fn aws(address: &str, service: &str, target: &str, body: Value) -> Value {
    let signature = format!(
        "AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/20270101/us-east-1/{service}/aws4_request, SignedHeaders=host, Signature=0"
    );
    let request =
        client().post(format!("http://{address}/")).header("authorization", signature).header("x-amz-target", target);
    let response =
        request.header("content-type", "application/x-amz-json-1.0").body(body.to_string()).send().await.unwrap();
    assert!(response.status().is_success(), "{target}: {}", response.text().await.unwrap());
    response.json().await.unwrap()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    Up,
    /// Connections are closed.
    Down,
    /// Connections stay open, and nothing passes.
    Silent,
}

/// A TCP relay whose link can be changed.
pub async fn relay(target: String) -> (String, watch::Sender<Link>) {
    let (listener, (switch, link)) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), watch::channel(Link::Up));
    let (address, target) = (listener.local_addr().unwrap().to_string(), Arc::<str>::from(target));
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let (mut link, target) = (link.clone(), target.clone());
            tokio::spawn(async move {
                let mut far = TcpStream::connect(&*target).await.unwrap();
                tokio::select! {
                    biased;
                    _ = link.wait_for(|link| *link != Link::Up) => {}
                    _ = copy_bidirectional(&mut near, &mut far) => return,
                }
                let _ = link.wait_for(|link| *link != Link::Silent).await;
            });
        }
    });
    (address, switch)
}

//! One suite that every store passes.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use jiff::Timestamp;
use muaz::deployment::{Deployment, Role, Scope};
use muaz::error::Code;
use muaz::services::Services;
use muaz::store::{Census, Durability, Entry, Record, SessionInfo, Site, Store, Stream};
use proptest::strategy::{Strategy, ValueTree};
use uuid::Uuid;

use crate::support::*;

macro_rules! suite {
    ($name:ident, $home:expr $(, #[$attribute:meta])?) => {
        suite!(@cases $name, $home, [$(#[$attribute])?], documents_hold_any_bytes_under_any_name, large_documents_are_whole_or_refused,
            racing_updates_all_land, a_log_has_one_writer_and_is_read_from_any_bookmark, sessions_list_by_recency_in_pages,
            large_and_many_records_all_come_back, lists_of_over_a_megabyte_are_whole, scopes_never_meet);
    };
    (@cases $name:ident, $home:expr, $attributes:tt, $($case:ident),+) => {
        mod $name {
            use crate::support::*;
            $(suite!(@case $home, $attributes, $case);)+
        }
    };
    (@case $home:expr, [$(#[$attribute:meta])?], $case:ident) => {
        #[tokio::test]
        $(#[$attribute])?
        async fn $case() {
            let home = $home.await;
            super::$case(super::site(&home).await).await;
        }
    };
}

suite!(files, Home::empty());
suite!(memory, async { Home::empty().await.with("MUAZ_STORE", "memory") });
#[cfg(all(feature = "mongodb", feature = "dynamodb", feature = "kms"))]
suite!(mongodb, servers::Database::Mongo.home("a"), #[ignore = "needs MongoDB"]);
#[cfg(all(feature = "mongodb", feature = "dynamodb", feature = "kms"))]
suite!(dynamodb, servers::Database::Dynamo.home("a"), #[ignore = "needs a DynamoDB emulator"]);

async fn site(home: &Home) -> Site {
    let site =
        Services::connect(Deployment::read(home.env.clone().into_iter().collect(), None, Role::Command).unwrap())
            .await
            .unwrap()
            .1;
    site.verify().await.unwrap();
    site
}

fn open(site: &Site, scope: &str) -> Store {
    site.open(&Scope::try_from(scope.to_owned()).unwrap()).unwrap()
}

async fn new_session(store: &Store, id: Uuid, agent: &str) -> Uuid {
    let now = Timestamp::now();
    let info = SessionInfo {
        id,
        agent: agent.into(),
        working_dir: "/w".into(),
        title: None,
        parent: None,
        run: None,
        untrusted: false,
        created_at: now,
        updated_at: now,
    };
    assert!(store.sessions.create(info.clone(), Vec::new()).await.unwrap());
    assert!(!store.sessions.create(info, Vec::new()).await.unwrap());
    id
}

fn record(seq: u64, text: &str) -> Record {
    Record { seq, at: Timestamp::now(), event: serde_json::value::to_raw_value(text).unwrap() }
}

fn texts(records: &[Record]) -> Vec<String> {
    records.iter().map(|record| serde_json::from_str(record.event.get()).unwrap()).collect()
}

async fn documents_hold_any_bytes_under_any_name(site: Site) {
    let documents = open(&site, "a").documents;
    let paths = ["memory/a", "memory/a b#%2F?.md", "memory/a-dir/é/😀", "memory/ab", "plugins.yaml"];
    for (path, content) in paths.iter().zip([&b""[..], b"\0\xff", b"x", b"y", b"z"]) {
        assert!(documents.get(path).await.unwrap().is_none());
        documents.put(path, content).await.unwrap();
        assert_eq!(documents.get(path).await.unwrap().unwrap().bytes, content);
    }
    assert_eq!(documents.list("").await.unwrap(), paths);
    assert_eq!(documents.list("memory/a").await.unwrap(), paths[..4]);
    assert_eq!(documents.list("memory/a-dir/").await.unwrap(), [paths[2]]);
    assert_eq!(documents.tree("memory/a-dir").await.unwrap(), muaz::store::Tree::from([("é/😀".into(), "x".into())]));

    let seen = documents.get("plugins.yaml").await.unwrap();
    documents.put("plugins.yaml", b"newer").await.unwrap();
    for (seen, new) in [(seen.as_ref(), Some("stale".into())), (seen.as_ref(), None), (None, Some("stale".into()))] {
        assert!(!documents.swap("plugins.yaml", seen, new).await.unwrap());
    }
    assert_eq!(
        [documents.delete("plugins.yaml").await.unwrap(), documents.delete("plugins.yaml").await.unwrap()],
        [true, false]
    );
    for path in [
        "",
        "memory/../secrets.json",
        "/etc/passwd",
        "secrets.json",
        "store.json",
        "sessions/x",
        "memory//x",
        "gateway-token",
    ] {
        assert_eq!(documents.get(path).await.unwrap_err().code, Code::InvalidRequest, "{path}");
    }
}

async fn large_documents_are_whole_or_refused(site: Site) {
    let documents = open(&site, "a").documents;
    let write = async {
        for fill in 1..=4 {
            documents.put("state/big", &vec![fill; 800_000]).await.unwrap();
        }
    };
    let read = async {
        for _ in 0..10 {
            let bytes = documents.get("state/big").await.unwrap().map(|document| document.bytes);
            assert!(bytes.is_none_or(|bytes| bytes == vec![bytes[0]; 800_000]));
        }
    };
    tokio::join!(write, read);
    let largest: Vec<u8> = (0..16 << 20).map(|at: u32| (at % 251) as u8).collect();
    documents.put("state/big", &largest).await.unwrap();
    assert!(documents.get("state/big").await.unwrap().unwrap().bytes == largest);
    let refusal = documents.put("state/over", &vec![0; (16 << 20) + 1]).await.unwrap_err();
    assert_eq!(refusal.message, "state/over is over the limit of 16 MiB for a document");
}

async fn racing_updates_all_land(site: Site) {
    let add = async |n: u8| {
        open(&site, "a")
            .documents
            .update("state/all", |old| Ok(Some([old.unwrap_or_default(), &[n]].concat())))
            .await
            .unwrap()
    };
    join_all((0..10).map(add)).await;
    let mut all = open(&site, "a").documents.get("state/all").await.unwrap().unwrap().bytes.to_vec();
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..10));
}

async fn a_log_has_one_writer_and_is_read_from_any_bookmark(site: Site) {
    let store = open(&site, "a");
    let (sessions, id) = (&store.sessions, new_session(&store, Uuid::new_v4(), "x").await);
    let start = sessions.read(id, None).await.unwrap().bookmark;
    let raced = join_all((0..5).map(|_| sessions.lease(start.clone(), Some("First".into())))).await;
    let (mut won, lost): (Vec<_>, Vec<_>) = raced.into_iter().partition(Result::is_ok);
    assert!(won.len() == 1 && lost.into_iter().all(|outcome| outcome.err().unwrap().code == Code::TurnRunning));

    let (lease, _) = won.remove(0).unwrap();
    lease.append(vec![record(1, "a"), record(2, "b")], Durability::Synced).await.unwrap();
    let middle = sessions.read(id, None).await.unwrap().bookmark;
    assert_eq!((middle.seq, middle.running, middle.info.title.as_deref()), (2, true, Some("First")));
    assert_eq!(sessions.delete(id).await.unwrap_err().code, Code::TurnRunning);
    assert!(sessions.request_cancel(id).await.unwrap());
    let asked = tokio::sync::Notify::new();
    tokio::select! { lost = lease.keep(|| asked.notify_one()) => panic!("{lost}"), () = asked.notified() => {} }
    sessions.rename(id, "Renamed".into()).await.unwrap();
    lease.append(vec![record(3, "c")], Durability::Written).await.unwrap();
    lease.release().await.unwrap();

    let tail = sessions.read(id, Some(middle)).await.unwrap();
    assert_eq!(
        (texts(&tail.records), tail.bookmark.running, sessions.request_cancel(id).await.unwrap()),
        (vec!["c".into()], false, false)
    );
    let (lease, tail) = sessions.lease(start, Some("Second".into())).await.unwrap();
    assert_eq!((texts(&tail.records).concat(), tail.bookmark.info.title), ("abc".into(), Some("Renamed".into())));
    lease.release().await.unwrap();
    sessions.delete(id).await.unwrap();
    assert_eq!(sessions.read(id, None).await.err().unwrap().code, Code::NotFound);
}

async fn sessions_list_by_recency_in_pages(site: Site) {
    let store = open(&site, "a");
    let mut ids = Vec::new();
    for _ in 0..7 {
        ids.insert(0, new_session(&store, Uuid::new_v4(), "x").await);
    }
    // Long titles, so that the filesystem's index has to compact.
    for round in 0..40 {
        let id = ids.remove(3 + round % 4);
        store.sessions.rename(id, "t".repeat(2000)).await.unwrap();
        ids.insert(0, id);
    }
    let oldest = ids.pop().unwrap();
    let bookmark = store.sessions.read(oldest, None).await.unwrap().bookmark;
    store.sessions.lease(bookmark, None).await.unwrap().0.release().await.unwrap();
    ids.insert(0, oldest);
    store.sessions.delete(ids.remove(2)).await.unwrap();

    let first = store.sessions.list(None, 3).await.unwrap();
    let second = store.sessions.list(first.next, 3).await.unwrap();
    assert_eq!(
        (first.items.iter().chain(&second.items).map(|info| info.id).collect::<Vec<_>>(), second.next),
        (ids, None)
    );
}

async fn large_and_many_records_all_come_back(site: Site) {
    let store = open(&site, "a");
    let id = new_session(&store, Uuid::new_v4(), "x").await;
    let (lease, _) = store.sessions.lease(store.sessions.read(id, None).await.unwrap().bookmark, None).await.unwrap();
    let written: Vec<String> = [2 << 20, 150_000, 150_000, 150_000, 150_000, 1].map(|length| "é".repeat(length)).into();
    for (text, seq) in written.iter().zip(1..) {
        lease.append(vec![record(seq, text)], Durability::Written).await.unwrap();
    }
    assert!(texts(&store.sessions.read(id, None).await.unwrap().records) == written);

    let entries: Vec<_> = (0..620).map(|n| Entry::now(json!({"n": n, "padding": "x".repeat(2000)}))).collect();
    store.journal.append(Stream::Audit, &entries).await.unwrap();
    let first = store.journal.page::<Value>(Stream::Audit, None, 600).await.unwrap();
    let second = store.journal.page::<Value>(Stream::Audit, first.next.as_deref(), 600).await.unwrap();
    assert!(first.items.iter().chain(&second.items).eq(entries.iter().rev()) && second.next.is_none());

    let scope = Scope::try_from("a".to_owned()).unwrap();
    assert_eq!(
        site.purge(&scope, async { Ok(()) }).await.unwrap(),
        Census { sessions: 1, audit_records: 620, ..Census::default() }
    );
    assert_eq!(site.census(&scope).await.unwrap(), None);
    // The old handle stays shut out, even once the scope is in use again.
    open(&site, "a").documents.put("state/new", b"").await.unwrap();
    assert_eq!(lease.append(vec![record(7, "late")], Durability::Written).await.unwrap_err().code, Code::ScopePurged);
}

async fn lists_of_over_a_megabyte_are_whole(site: Site) {
    let (store, long) = (open(&site, "a"), "x".repeat(100_000));
    let (mut ids, paths) = (Vec::new(), Vec::from_iter((10..25).map(|n| format!("memory/{n}"))));
    for path in &paths {
        store.documents.put(path, long.as_bytes()).await.unwrap();
        ids.insert(0, new_session(&store, Uuid::new_v4(), &long).await);
    }
    assert_eq!(store.documents.list("memory/").await.unwrap(), paths);
    let listed = store.sessions.list(None, 50).await.unwrap();
    assert_eq!((listed.items.iter().map(|info| info.id).collect::<Vec<_>>(), listed.next), (ids, None));
    let scope = Scope::try_from("a".to_owned()).unwrap();
    let purged = site.purge(&scope, async { Ok(()) }).await.unwrap();
    assert_eq!((purged.documents, purged.sessions, site.census(&scope).await.unwrap()), (15, 15, None));
}

async fn scopes_never_meet(site: Site) {
    let mut runner = proptest::test_runner::TestRunner::new(seeded(1));
    let generated = (0..12).map(|_| "(a|A|/|_|\\.|%2f|#|:|é| |doc/|\\$){1,4}".new_tree(&mut runner).unwrap().current());
    let awkward = ["local", "a/b", "a_b", "A/B", "..", "user:a", "user:ab", "a/doc/state"].map(String::from);
    let names: BTreeSet<String> = generated.chain(awkward).chain(["é".repeat(100), "é".repeat(99)]).collect();
    let id = Uuid::new_v4();
    for name in &names {
        let store = open(&site, name);
        store.documents.put("state/who", name.as_bytes()).await.unwrap();
        store.journal.append(Stream::Audit, &[Entry::now(json!({"who": name}))]).await.unwrap();
        new_session(&store, id, name).await;
    }
    let scopes: Vec<Scope> = names.iter().map(|name| name.clone().try_into().unwrap()).collect();
    let (purged, kept): (Vec<_>, Vec<_>) = scopes.iter().enumerate().partition(|(at, _)| at % 2 == 0);
    join_all(purged.iter().map(async |(_, scope)| site.purge(scope, async { Ok(()) }).await.unwrap())).await;

    for (_, scope) in &kept {
        let (store, name) = (site.open(scope).unwrap(), scope.as_str());
        assert_eq!(
            site.census(scope).await.unwrap(),
            Some(Census { documents: 1, sessions: 1, audit_records: 1, ..Census::default() }),
            "{name}"
        );
        assert_eq!(store.documents.get("state/who").await.unwrap().unwrap().bytes, name);
        assert_eq!(
            store.sessions.list(None, 9).await.unwrap().items.iter().map(|info| &info.agent).collect::<Vec<_>>(),
            [name]
        );
        assert_eq!(store.journal.page::<Value>(Stream::Audit, None, 9).await.unwrap().items[0].body["who"], name);
    }
    assert!(site.scopes().await.unwrap().iter().map(|found| &found.scope).eq(kept.iter().map(|(_, scope)| *scope)));
}

#[tokio::test]
async fn deleting_in_any_order_leaves_an_index_that_is_json_and_has_no_trace() {
    let mut runner = proptest::test_runner::TestRunner::deterministic();
    for _ in 0..8 {
        let home = Home::empty().await;
        let (store, mut ids) = (open(&site(&home).await, "local"), Vec::new());
        for _ in 0..5 {
            let id = new_session(&store, Uuid::new_v4(), "x").await;
            store.sessions.rename(id, format!("title of {id}")).await.unwrap();
            ids.insert(0, id);
        }
        for gone in proptest::strategy::Just(ids.clone()).prop_shuffle().new_tree(&mut runner).unwrap().current() {
            store.sessions.delete(gone).await.unwrap();
            ids.retain(|id| *id != gone);
            assert_lacks(home.dump("state"), &gone.to_string());
            if !ids.is_empty() {
                serde_json::from_str::<Value>(&home.read("state/sessions/index.json")).unwrap();
            }
            assert_eq!(store.sessions.list(None, 9).await.unwrap().map(|info| info.id).items, ids);
        }
        let last = new_session(&store, Uuid::new_v4(), "x").await;
        let index: Value = serde_json::from_str(&home.read("state/sessions/index.json")).unwrap();
        assert_eq!(index["sessions"][0]["id"], last.to_string());
    }
}

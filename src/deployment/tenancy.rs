//! What a hub tells a gateway that it starts, and the environment that carries it.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Deployment, Environment, Key, Scope, StoreLocation, encode_key};

pub(super) const VARIABLE: &str = "MUAZ_HUB_TENANT";
/// Variables that begin with one of these are the hub's alone, or are given anew.
const WITHHELD: &[&str] =
    &["MUAZ_MASTER_KEY", "MUAZ_SCOPE", "MUAZ_AUTH_", "MUAZ_GATEWAY_TOKEN", "MUAZ_STORE_FILE", "MUAZ_KMS_KEY_ID"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tenancy {
    pub limits: Limits,
    /// The hub's mounted secrets, which no variable of this process names.
    pub(super) hidden: Vec<PathBuf>,
}

/// For a tenant's gateway and all that it starts, together.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limits {
    pub memory_mb: u64,
    /// Threads count as processes.
    pub processes: u64,
    /// No other tenant has this one's UID, so the kernel's count for a user is the tenant's.
    pub own_uid: bool,
    /// It has a `/proc` and a `/dev/shm` that no other tenant shares.
    pub own_mounts: bool,
}

impl Deployment {
    /// A hub's environment, for one scope's gateway: with that scope's keys, and none of the hub's own.
    pub fn for_tenant(&self, scope: &Scope, key: Option<&Key>, previous: Option<&Key>, limits: Limits) -> Environment {
        let store: OsString = match &self.store {
            StoreLocation::Files(dir) => dir.into(),
            StoreLocation::Memory => "memory".into(),
            StoreLocation::MongoDb(url) => url.expose().into(),
            StoreLocation::DynamoDb { table } => format!("dynamodb://{table}").into(),
        };
        let tenancy = crate::text::to_value(Tenancy { limits, hidden: self.secret_files.clone() });
        let own: [(&str, Option<OsString>); _] = [
            (VARIABLE, Some(tenancy.to_string().into())),
            ("MUAZ_HOME", Some(self.home.clone().into())),
            ("MUAZ_STORE", Some(store)),
            ("MUAZ_SCOPE", Some(scope.as_str().into())),
            ("MUAZ_SCOPE_KEY", key.map(|key| encode_key(key).into())),
            ("MUAZ_SCOPE_KEY_PREVIOUS", previous.map(|key| encode_key(key).into())),
            ("MUAZ_KMS_KEY_ID", self.keys.kms_key_id.as_ref().map(Into::into)),
            ("MUAZ_WORKSPACES", self.workspaces_dir.as_ref().map(Into::into)),
            // glibc would give each thread a heap of its own, which stays when the thread has gone.
            ("MALLOC_ARENA_MAX", Some("1".into())),
        ];
        let is_withheld = |name: &[u8]| WITHHELD.iter().any(|start| name.starts_with(start.as_bytes()));
        let kept = self.environment.iter().filter(|(name, _)| !is_withheld(name.as_encoded_bytes()));
        let own = own.into_iter().filter_map(|(name, value)| Some((OsString::from(name), value?)));
        kept.map(|(name, value)| (name.to_owned(), value.to_owned())).chain(own).collect()
    }
}

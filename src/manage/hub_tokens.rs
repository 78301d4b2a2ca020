//! Tokens with which API and MCP clients reach this scope through a hub.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::audit::Actor;
use crate::error::{Error, Result};
use crate::identity::HubToken;
use crate::identity::record::Record;
use crate::mcp_gateway::clients::Role;
use crate::services::Services;

pub const DEFAULT_DAYS: u16 = 30;
const MAX_DAYS: u16 = 365;

#[derive(Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[schema(as = HubTokenOrder)]
pub struct Order {
    pub role: Role,
    /// Until it expires.
    #[schema(minimum = 1, maximum = 365)]
    pub days: u16,
}

#[derive(Serialize, ToSchema)]
#[schema(as = HubToken)]
pub struct Issued {
    /// Shown this once: it is signed, not stored.
    pub token: String,
    pub role: Role,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}

impl Default for Order {
    fn default() -> Self {
        Self { role: Role::Agent, days: DEFAULT_DAYS }
    }
}

pub async fn issue(services: &Services, actor: Actor, Order { role, days }: Order) -> Result<Issued> {
    if !(1..=MAX_DAYS).contains(&days) {
        return Err(Error::invalid(format_args!("a hub token lasts from 1 to {MAX_DAYS} days")));
    }
    let (deployment, expires_at) =
        (&services.deployment, Timestamp::now() + SignedDuration::from_hours(i64::from(days) * 24));
    let mut claims = HubToken { id: hex::encode(rand::random::<[u8; 6]>()), role, generation: Uuid::new_v4() };
    // With no key this fails before anything is written.
    claims.sign(&deployment.keys, &deployment.scope, expires_at)?;
    Record::change(&services.store, |record| claims.generation = *record.generation.get_or_insert_with(Uuid::new_v4))
        .await?;
    let token = claims.sign(&deployment.keys, &deployment.scope, expires_at);
    let token = services.audited(actor, "hub.token", &claims.visitor().name, token).await?;
    Ok(Issued { token, role, expires_at })
}

/// Ends every hub token of the scope, and tells whether it had any.
pub async fn revoke(services: &Services, actor: Actor) -> Result<bool> {
    let mut had_any = false;
    Record::change(&services.store, |record| had_any = record.generation.take().is_some()).await?;
    if had_any { services.audited(actor, "hub.revoke", "every token", Ok(true)).await } else { Ok(false) }
}

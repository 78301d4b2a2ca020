//! A user's own tokens for the hub.

use axum::extract::State;
use axum::{Extension, Json};
use http::StatusCode;

use crate::audit::Actor;
use crate::error::{Code, Result};
use crate::gateway::App;
use crate::gateway::access::visitor;
use crate::gateway::request::JsonBody;
use crate::manage::hub_tokens::{self, Issued, Order};

/// Make a token that reaches this scope through the hub
#[utoipa::path(post, path = "/api/hub/tokens", tag = "hub", request_body = Order, responses((status = 201, description = "The token", body = Issued)))]
pub async fn issue_hub_token(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    JsonBody(order): JsonBody<Order>,
) -> Result<(StatusCode, Json<Issued>)> {
    if !visitor().is_some_and(|visitor| visitor.through_hub) {
        return Err(Code::Forbidden
            .error("only a hub accepts these tokens, and this request did not come through one")
            .hint("for a token that this gateway accepts, add a client with `POST /api/clients`"));
    }
    Ok((StatusCode::CREATED, Json(hub_tokens::issue(&app.services, actor, order).await?)))
}

/// Revoke every hub token of this scope, at once
#[utoipa::path(delete, path = "/api/hub/tokens", tag = "hub", responses((status = 204, description = "Revoked")))]
pub async fn revoke_hub_tokens(State(app): State<App>, Extension(actor): Extension<Actor>) -> Result<StatusCode> {
    hub_tokens::revoke(&app.services, actor).await.map(|_| StatusCode::NO_CONTENT)
}

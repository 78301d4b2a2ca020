//! Who may make a request: a visitor that a hub or a proxy vouches for, or whoever has a token or the cookie.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use cookie::Cookie;
use http::{HeaderMap, header};

use super::credentials::Pass;
use super::entrance::{self, text};
use super::{App, Shared, reply};
use crate::audit::Actor;
use crate::error::{Code, Result, lock};
use crate::identity::record::Record;
use crate::identity::{Visitor, bearer, while_authorized};
use crate::mcp_gateway::clients::{Client, Role};

tokio::task_local! {
    static VISITOR: Option<Arc<Visitor>>;
}

/// Whom the hub or a sign-in proxy vouches for, in the request that this task is answering.
pub fn visitor() -> Option<Arc<Visitor>> {
    VISITOR.try_get().ok().flatten()
}

/// Wraps every request.
pub(super) async fn guard<F: Future<Output = Response>>(
    app: &App,
    mut request: Request,
    next: impl FnOnce(Request) -> F,
) -> Response {
    entrance::secure(match app.receive(&mut request).await {
        Ok(visitor) => reply::in_error_format(VISITOR.scope(visitor.map(Arc::new), next(request)).await).await,
        Err(error) => error.into_response(),
    })
}

/// Refuses a path that is not for this role.
pub fn authorize(role: Role, path: &str) -> Result<()> {
    let under = |root: &str| path.strip_prefix(root).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
    match role {
        Role::Agent if !under("/mcp") => Err(Code::Forbidden.error("this token is for /mcp only")),
        Role::Chat if !under("/api/sessions") && !under("/v1") => {
            Err(Code::Forbidden.error("this token is for /api/sessions and /v1 only"))
        }
        Role::Admin | Role::Agent | Role::Chat => Ok(()),
    }
}

/// Wraps every route but the public ones, and tells handlers who is calling.
pub(super) async fn authenticate(State(app): State<App>, mut request: Request, next: Next) -> Result<Response> {
    let (actor, client) = app.caller(request.headers(), request.uri().path()).await?;
    request.extensions_mut().insert(actor);
    request.extensions_mut().insert(client.clone());
    app.until_revoked(client, async { Ok(next.run(request).await) }).await
}

impl Shared {
    /// Cuts a named client's answer short if it is revoked meanwhile.
    pub(super) async fn until_revoked(
        self: &Arc<Self>,
        client: Arc<Client>,
        answer: impl Future<Output = Result<Response>> + Send,
    ) -> Result<Response> {
        if client.role == Role::Admin || visitor().is_some() {
            return answer.await;
        }
        let app = self.clone();
        let check = move || {
            let (app, client) = (app.clone(), client.clone());
            async move { app.mcp.clients.confirm(&client).await }
        };
        Box::pin(while_authorized(answer, check)).await
    }

    /// Who is calling, if they may have this path.
    pub(super) async fn caller(&self, headers: &HeaderMap, path: &str) -> Result<(Actor, Arc<Client>)> {
        let (actor, client) = match (visitor(), self.identify(headers), bearer(headers)) {
            (Some(visitor), ..) => (visitor.actor(), Some(visitor.client())),
            (None, Some(actor), _) => (actor, Some(Client::admin())),
            (None, None, Some(token)) => (Actor::Api, self.mcp.clients.with_token(token).await?),
            (None, None, None) => (Actor::Anonymous, None),
        };
        let client = client.ok_or_else(|| {
            Code::Unauthorized
                .error("send a token that has not been revoked, as `Authorization: Bearer TOKEN`")
                .hint("`muaz token NAME` prints one")
        })?;
        authorize(client.role, path).map(|()| (actor, client))
    }

    /// Only the admin is known here.
    pub(super) fn identify(&self, headers: &HeaderMap) -> Option<Actor> {
        if let Some(visitor) = visitor() {
            return (visitor.role == Role::Admin).then(|| visitor.actor());
        }
        if bearer(headers).is_some_and(|token| self.credentials.is_token(token)) {
            return Some(Actor::Api);
        }
        let mut cookies =
            Cookie::split_parse(String::from_utf8_lossy(headers.get(header::COOKIE)?.as_bytes())).flatten();
        let name = self.credentials.cookie_name();
        cookies
            .any(|cookie| cookie.name() == name && self.credentials.accepts(Pass::Cookie, cookie.value()))
            .then_some(Actor::Browser)
    }

    /// The path of the gateway's root as browsers see it, with its trailing slash.
    pub(super) fn public_path(&self) -> Option<&str> {
        self.services.deployment.public_url.as_ref().map(url::Url::path)
    }

    /// The address of one of this gateway's paths, as the caller's browser reaches it.
    pub(super) fn outside_url(&self, headers: &HeaderMap, path: &str) -> Result<url::Url> {
        let own = || {
            text(headers, header::ORIGIN)
                .map_or_else(|| format!("http://{}", text(headers, header::HOST).unwrap_or_default()), String::from)
        };
        let base = self.services.deployment.public_url.clone().map_or_else(|| own().parse(), Ok);
        base.and_then(|base: url::Url| base.join(path)).map_err(crate::error::Error::invalid)
    }

    /// The visitor, if the hub or a sign-in proxy vouches for one.
    async fn receive(self: &Arc<Self>, request: &mut Request) -> Result<Option<Visitor>> {
        let deployment = &self.services.deployment;
        // The hub has checked the Host and Origin that the caller sent, and has taken off the sub-path.
        if let Some(visitor) = Visitor::asserted(request.headers(), &deployment.keys, &deployment.scope)? {
            self.remember(&visitor);
            return Ok(Some(visitor));
        }
        self.entrance.admit(request)?;
        if !self.sign_in.is_set_up() || bearer(request.headers()).is_some_and(|token| self.credentials.is_token(token))
        {
            return Ok(None);
        }
        Ok(Box::pin(self.sign_in.person(request.headers())).await?.map(|(_, visitor)| visitor))
    }

    /// Stores what the operator's commands need to know of a hub's user, without holding up the request.
    fn remember(self: &Arc<Self>, visitor: &Visitor) {
        let (email, workspaces) = (visitor.email.clone(), self.services.deployment.workspaces_dir.clone());
        if !lock(&self.remembered).insert(email.clone()) {
            return;
        }
        let (app, held) = (self.clone(), self.engine.hold());
        tokio::spawn(async move {
            let change = |record: &mut Record| {
                record.email = email.clone().or(record.email.take());
                record.workspaces = workspaces.clone().or(record.workspaces.take());
            };
            // The scope's own record is made in any case, as that is how this process would learn of a purge.
            let store = &app.services.store;
            if let Err(error) = async {
                store.admit_write().await?;
                Record::change(store, change).await
            }
            .await
            {
                tracing::warn!("the user's email and workspace were not noted: {error}");
                lock(&app.remembered).remove(&email);
            }
            drop(held);
        });
    }
}

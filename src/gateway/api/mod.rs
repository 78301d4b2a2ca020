//! `/api`. A handler parses, calls the same function as the matching command, and renders.

mod agents;
mod clients;
mod connectors;
mod files;
mod hub;
mod models;
mod pipelines;
mod plugins;
mod records;
mod sessions;
mod settings;
mod skills;

use axum::handler::Handler;
use axum::routing::{MethodFilter, on};
use axum::{Json, Router};
use utoipa::OpenApi;
use utoipa::openapi::path::HttpMethod;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Components, Content, Ref, RefOr, Required, ResponseBuilder, Schema};

use super::App;
use super::reply::ErrorBody;

/// Makes both the routes and the OpenAPI document from one list, so that neither can lack an entry.
/// Only the routes are built at start.
macro_rules! operations {
    ($($module:ident: $($handler:ident),+;)+) => {
        #[derive(OpenApi)]
        #[openapi(paths($($($module::$handler),+),+), components(schemas(ErrorBody)), security(("token" = [])))]
        struct Document;

        pub fn router() -> Router<App> {
            let router = Router::new().route("/api/sessions/{id}/files/", axum::routing::get(files::list_files));
            pastey::paste! { $($(let router = route::<$module::[<__path_ $handler>], _, _>(router, $module::$handler);)+)+ }
            router
        }
    };
}

operations! {
    sessions: create_session, list_sessions, show_session, rename_session, delete_session, send_message, decide, cancel, compact, follow;
    files: list_files, download, upload;
    settings: show_config, replace_config, list_secrets, set_secret, remove_secret;
    models: list_profiles, set_profile, change_profile, remove_profile, test_profile, list_presets, bind_agent, unbind_agent;
    agents: list_agents, show_agent, save_agent, remove_agent, list_tools, list_notebooks, read_notebook, write_notebook, remove_notebook;
    connectors: list_connectors, add_connector, show_connector, remove_connector, discover, authorize,
        list_connector_tools, enable_tools, list_catalog, install, import;
    clients: list_clients, add_client, show_token, revoke_client, find_tool, activity;
    hub: issue_hub_token, revoke_hub_tokens;
    skills: list_skills, show_skill, save_skill, remove_skill;
    plugins: list_plugins, search_plugins, install_plugin, show_plugin, change_plugin, update_plugin, remove_plugin,
        set_plugin_setting, unset_plugin_setting;
    pipelines: list_pipelines, show_pipeline, save_pipeline, remove_pipeline, start_run, list_runs, show_run, resume_run,
        cancel_run, delete_run;
    records: usage, audit;
    self: openapi;
}

fn route<P: utoipa::Path, T: 'static, H: Handler<T, App>>(router: Router<App>, handler: H) -> Router<App> {
    let filter = match P::methods().first() {
        Some(HttpMethod::Post) => MethodFilter::POST,
        Some(HttpMethod::Put) => MethodFilter::PUT,
        Some(HttpMethod::Patch) => MethodFilter::PATCH,
        Some(HttpMethod::Delete) => MethodFilter::DELETE,
        _ => MethodFilter::GET,
    };
    // These parameters may hold slashes, which OpenAPI has no way to say.
    let path = P::path()
        .replace("{path}", "{*path}")
        .replace("/secrets/{name}", "/secrets/{*name}")
        .replace("{notebook}", "{*notebook}");
    router.route(&path, on(filter, handler))
}

/// This document
#[utoipa::path(get, path = "/api/openapi.json", tag = "meta", responses((status = 200, description = "OpenAPI 3.1", body = Object)))]
async fn openapi() -> Json<utoipa::openapi::OpenApi> {
    let mut document = Document::openapi();
    let components = document.components.get_or_insert_default();
    components.add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    let body = Content::new(Some(Ref::from_schema_name("ErrorBody")));
    let error = ResponseBuilder::new().description("An error").content("application/json", body).build();
    for item in document.paths.paths.values_mut() {
        if let Some(RefOr::T(body)) = item.post.as_mut().and_then(|post| post.request_body.as_mut())
            && body.content.values().all(|content| needs_no_field(content, components))
        {
            body.required = Some(Required::False);
        }
        for operation in
            [&mut item.get, &mut item.put, &mut item.post, &mut item.patch, &mut item.delete].into_iter().flatten()
        {
            operation.responses.responses.insert("default".into(), error.clone().into());
        }
    }
    Json(document)
}

/// A POST without a body is taken as `{}`.
fn needs_no_field(content: &RefOr<Content>, components: &Components) -> bool {
    let RefOr::T(Content { schema: Some(RefOr::Ref(named)), .. }) = content else { return false };
    let schema = named.ref_location.rsplit('/').next().and_then(|name| components.schemas.get(name));
    matches!(schema, Some(RefOr::T(Schema::Object(object))) if object.required.is_empty())
}

//! Adding the servers of another host's file, with that host's variables and projects put in muaz's terms.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::{Literals, add, secrets_prefix};
use crate::audit::Actor;
use crate::connectors::registry::{self, Written};
use crate::connectors::{Connectors, slug};
use crate::deployment::Environment;
use crate::error::{Code, Error, Result};
use crate::secrets::Reference;
use crate::text;

/// Claude Code keeps its history in the same file as its servers.
pub const MAX_IMPORT_BYTES: usize = 16 << 20;
const MAX_NAME_CHARS: usize = 64;
const SCRIPTS: [&str; 8] = [".js", ".mjs", ".cjs", ".ts", ".py", ".rb", ".sh", ".jar"];

#[derive(Default, Serialize, ToSchema)]
pub struct ImportReport {
    pub added: Vec<String>,
    pub skipped: Vec<Skipped>,
    /// What was changed in those that were added, and what is left to do.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Skipped {
    pub name: String,
    pub reason: String,
}

struct Server {
    written: Written,
    notes: Vec<String>,
}

/// Adds every server that it can. If `file` is the full path of a project's file, their paths start at that project.
pub async fn import(
    connectors: &Connectors,
    actor: Actor,
    file: &str,
    bytes: &[u8],
    literals: Literals,
) -> Result<ImportReport> {
    if bytes.len() > MAX_IMPORT_BYTES {
        return Err(Code::TooLarge.error(format_args!("{file} is over the limit of 16 MiB for an import")));
    }
    let content = text::decode_exactly(bytes).map_err(|error| error.within(file))?;
    let deployment = &connectors.services.deployment;
    // A hosted process's environment is not its user's.
    let servers = servers(file, &content, Some(&deployment.environment).filter(|_| !deployment.hosted))?;
    if servers.is_empty() {
        return Err(Error::invalid(format_args!("{file} has no servers")));
    }
    connectors.known().await?;
    let mut report = ImportReport::default();
    for mut server in servers {
        server.refer_to_inputs()?;
        let (name, connector) = server.written.read(file);
        match async { add(connectors, actor, connector?, literals).await }.await {
            Ok(()) => {
                report.notes.extend(server.notes.iter().map(|note| format!("`{name}`: {note}")));
                report.added.push(name);
            }
            Err(error) => report.skipped.push(Skipped { name, reason: error.unless_outage()?.to_string() }),
        }
    }
    Ok(report)
}

/// Projects often have the same server, and as often different ones under one name.
fn servers(file: &str, content: &str, environment: Option<&Environment>) -> Result<Vec<Server>> {
    let (own_project, mut servers) = (project_of(Path::new(file), environment), Vec::<Server>::new());
    for written in registry::entries(file, content)? {
        let project = written.project.as_ref().map(PathBuf::from);
        let mut server = Server::new(written, project.as_deref().or(own_project.as_deref()), environment)?;
        if let Some(dir) = project {
            let name = server.written.label().to_owned();
            match servers.iter().find(|other| other.written.label() == name) {
                Some(other) if other.written.entry == server.written.entry => continue,
                Some(_) => server.rename(&format!("{name}-{}", folder_name(&dir))),
                None => {}
            }
            server.notes.push(format!("it comes from the project {}", dir.display()));
        }
        servers.push(server);
    }
    Ok(servers)
}

/// The project that a host reads this file for. In the home directory it is for all of them.
fn project_of(file: &Path, environment: Option<&Environment>) -> Option<PathBuf> {
    let folder = file.parent().filter(|_| file.is_absolute())?;
    let project = match &*folder_name(folder) {
        _ if file.ends_with(".mcp.json") => folder,
        ".vscode" | ".cursor" | ".gemini" | ".roo" => folder.parent()?,
        _ => return None,
    };
    (environment.and_then(|environment| environment.get("HOME")).map(Path::new) != Some(project))
        .then(|| project.into())
}

fn folder_name(dir: &Path) -> String {
    dir.file_name().unwrap_or_default().to_string_lossy().into()
}

impl Server {
    fn new(written: Written, project: Option<&Path>, environment: Option<&Environment>) -> Result<Self> {
        let (mut server, variable) = (Self { written, notes: Vec::new() }, |name: &str| environment?.get(name));
        // VS Code's gallery names a server as `publisher/name`.
        if server.written.label().contains('/') {
            server.rename(&server.written.label().trim_start_matches('@').replace('/', "-"));
        }
        fill(&mut server.written.entry, &|written| match Reference::parse(written).name {
            "workspaceFolder" | "workspaceRoot" | "CLAUDE_PROJECT_DIR" => project.map(|dir| dir.display().to_string()),
            "workspaceFolderBasename" => project.map(folder_name),
            "userHome" => variable("HOME").map(String::from),
            "pathSeparator" | "/" => Some("/".into()),
            _ => None,
        })?;
        // Only a query may refer to anything. A variable that is set may be a key, so its value is not written in.
        if let Some(Value::String(url)) = server.written.entry.get_mut("url") {
            let (address, query) = url.split_at(url.find('?').unwrap_or(url.len()));
            let plain = text::fill(address, "${", "}", |written| {
                let Reference { name, default } = Reference::parse(written);
                Ok(default.filter(|_| variable(name).is_none()).map(String::from))
            })?;
            if plain != address {
                server.notes.push("its URL now has the defaults in place of the variables".into());
                *url = format!("{plain}{query}");
            }
        }
        if let Some(project) = project {
            start_in(project, &mut server.written.entry);
        }
        Ok(server)
    }

    /// Of a name that is too long, the end says most.
    fn rename(&mut self, name: &str) {
        self.notes.push(format!("it was named `{}`", self.written.label()));
        self.written.key = Some(name.chars().skip(name.chars().count().saturating_sub(MAX_NAME_CHARS)).collect());
    }

    /// VS Code asks its user for each `${input:id}`. Here it is a secret, and this connector's alone, so that
    /// another file's `token` is never sent to it.
    fn refer_to_inputs(&mut self) -> Result<()> {
        let (prefix, entry) = (secrets_prefix(self.written.label()), self.written.entry.to_string());
        let secret = |written: &str| Some(format!("{prefix}input.{}", slug(written.strip_prefix("input:")?)));
        let asked: BTreeSet<&str> = text::placeholders(&entry, "${", "}").filter_map(|(_, written)| written).collect();
        self.notes.extend(asked.into_iter().filter_map(|written| {
            Some(format!("${{{written}}} needs its value: run `muaz secret set {}`", secret(written)?))
        }));
        fill(&mut self.written.entry, &|written| secret(written).map(|name| format!("${{{name}}}")))
    }
}

/// A relative path must go on meaning the project's file, and not whatever a session's directory has by that name.
fn start_in(project: &Path, entry: &mut Value) {
    let is_relative = |word: &str| {
        let is_path = word == "." || word.contains('/') || SCRIPTS.iter().any(|end| word.ends_with(end));
        is_path && !word.starts_with(['/', '@', '$']) && !word.contains("://")
    };
    let words = ["command", "args"].into_iter().flat_map(|key| match &entry[key] {
        Value::Array(words) => words.iter().filter_map(Value::as_str).collect::<Vec<_>>(),
        line => line.as_str().unwrap_or_default().split_whitespace().collect(),
    });
    let has_relative = words.map(|word| word.rsplit('=').next().unwrap_or(word)).any(is_relative);
    let dir = match entry["cwd"].as_str() {
        Some(dir) if !dir.starts_with(['~', '$']) => project.join(dir),
        None if has_relative => project.into(),
        _ => return,
    };
    entry["cwd"] = dir.display().to_string().into();
}

/// Replaces each `${…}` for which `value` has something, in all of an entry's text.
fn fill(entry: &mut Value, value: &dyn Fn(&str) -> Option<String>) -> Result<()> {
    match entry {
        Value::String(template) => *template = text::fill(template, "${", "}", |written| Ok(value(written)))?,
        Value::Array(items) => items.iter_mut().try_for_each(|item| fill(item, value))?,
        Value::Object(fields) => fields.values_mut().try_for_each(|field| fill(field, value))?,
        _ => {}
    }
    Ok(())
}

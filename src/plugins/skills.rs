//! Skills: a folder each, named for the skill, with a `SKILL.md` and whatever that refers to.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};
use futures_util::{StreamExt, stream};

use super::agents::{Agent, reach};
use super::folder::SIDE_BY_SIDE;
use super::front_matter::FrontMatter;
use super::{Folder, Plugin, check_name, mirror};
use crate::deployment::resolve_links;
use crate::error::{Code, Error, IoContext, Result};
use crate::services::Services;
use crate::text;
use crate::workspace::Workspace;

pub const FILE: &str = "SKILL.md";
const PROJECT_FOLDERS: [&str; 2] = [".muaz/skills", ".agents/skills"];
/// By the path of its `SKILL.md`, the `allowed-tools` that the user has accepted for a project's skill.
const ACCEPTED: &str = "state/skill-grants.json";
/// Twice what the format allows.
const MAX_DESCRIPTION_CHARS: usize = 2048;

/// A folder of skills.
#[derive(Clone)]
pub struct Place {
    /// `project`, `path`, or a plugin's name.
    pub source: String,
    pub folder: Folder,
    standing: Standing,
    /// Its name in messages.
    location: String,
    /// The names in it, where it has been listed.
    listed: Option<Arc<BTreeSet<String>>>,
}

/// Whether a skill's `allowed-tools` count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Trusted,
    /// Not until the user accepts them: a cloned repository or the agent itself may have written them.
    Unaccepted,
    Untrusted,
}

/// A `SKILL.md`, whether or not it loads.
pub struct Found {
    pub name: String,
    pub place: Place,
    pub content: String,
    pub front: Result<FrontMatter>,
}

/// A skill that an agent has, with its files on disk.
#[derive(Clone, Debug)]
pub struct Skill {
    pub name: String,
    pub allowed_tools: String,
    pub standing: Standing,
    description: String,
    /// With links resolved.
    dir: PathBuf,
    /// For one in a hosted user's workspace, the only way that it may be opened.
    root: Option<Workspace>,
    /// Dotfile managers make a link of each file, but a repository's links could lead to anything.
    follows_links: bool,
}

#[derive(Default)]
pub struct Skills {
    pub all: Vec<Skill>,
    /// What the agent asks for and does not get.
    pub warnings: Vec<String>,
}

impl Place {
    /// Where skills are looked for, in order of precedence.
    pub fn all(services: &Services, plugins: &[Plugin], project: Option<&Workspace>) -> Vec<Self> {
        let in_project = |workspace: &Workspace, path: &str| {
            let dir = workspace.dir().join(path);
            let folder = if services.deployment.hosted {
                Folder::Confined(workspace.clone().into(), dir)
            } else {
                Folder::Disk(dir)
            };
            Self {
                source: "project".into(),
                folder,
                standing: Standing::Unaccepted,
                location: path.into(),
                listed: None,
            }
        };
        let project = project.into_iter().flat_map(|workspace| PROJECT_FOLDERS.map(|path| in_project(workspace, path)));
        project.chain(plugins.iter().map(|plugin| Self::in_plugin(plugin, "skills"))).collect()
    }

    pub fn in_plugin(plugin: &Plugin, path: &str) -> Self {
        let standing = if plugin.entry.trusted { Standing::Trusted } else { Standing::Untrusted };
        let folder = if path.is_empty() { plugin.folder.clone() } else { plugin.folder.join(path) };
        Self { source: plugin.name.clone(), folder, standing, location: plugin.locate(path), listed: None }
    }

    /// One of an agent's `skills.paths`.
    async fn named_by(services: &Services, agent: &Agent, written: &str) -> Result<Self> {
        let (folder, path) = reach(services, &agent.plugin, "agents", written).await?;
        if !path.starts_with('/') && !path.split('/').any(|part| part == "..") {
            return Ok(Self::in_plugin(&agent.plugin, &path));
        }
        Ok(Self {
            source: "path".into(),
            folder: folder.join(&path),
            standing: Standing::Unaccepted,
            location: written.into(),
            listed: None,
        })
    }

    /// Readies it for many lookups: one listing, and one mirror, cost less than one of each for every name.
    async fn expect_many(&mut self, services: &Services, wanted: &[String]) -> Result<()> {
        let names = self.folder.names(services).await?;
        if self.folder.on_disk().is_none() && wanted.iter().filter(|name| names.contains(*name)).count() > SIDE_BY_SIDE
        {
            self.folder = Folder::Disk(mirror::on_disk(services, &self.folder).await?);
        }
        self.listed = Some(Arc::new(names));
        Ok(())
    }

    pub async fn find(&self, services: &Services, name: &str) -> Result<Option<Found>> {
        if self.listed.as_ref().is_some_and(|names| !names.contains(name)) {
            return Ok(None);
        }
        let folder = self.folder.join(name);
        let read = match folder.read(services, FILE).await {
            Err(error) => Err(error.unless_outage()?),
            Ok(None) => match folder.on_disk() {
                Some(dir) if dir.is_symlink() && !dir.exists() => Err(Error::invalid("its link leads nowhere")),
                Some(dir) if matches!(folder, Folder::Disk(_)) && dir.join("skill.md").exists() => {
                    Err(Error::not_found("its file is named skill.md, and must be SKILL.md"))
                }
                _ => return Ok(None),
            },
            Ok(Some(bytes)) => Ok(bytes),
        };
        let content = read.as_deref().map(text::decode).unwrap_or_default().into_owned();
        let read = read.and_then(|bytes| text::decode_exactly(&bytes).map(drop));
        // A repository's link could lead to any file that begins with a comment.
        let is_link =
            folder.on_disk().is_some_and(|dir| self.standing == Standing::Unaccepted && dir.join(FILE).is_symlink());
        if is_link && !FrontMatter::parse(&content).is_ok_and(|front| !front.is_implied) {
            let error =
                read.err().unwrap_or_else(|| Error::invalid("it is a link to a file with no valid front matter"));
            return Ok(Some(self.holding(name, String::new(), Some(error))));
        }
        Ok(Some(self.holding(name, content, read.err())))
    }

    /// What the place would hold if `content` were saved in it.
    pub fn holding(&self, name: &str, content: String, unreadable: Option<Error>) -> Found {
        let front =
            unreadable.map_or(Ok(()), Err).and(check_name("skill", name)).and_then(|()| FrontMatter::parse(&content));
        let location = self.locate(name);
        let front = front.map_err(|error| Error { code: Code::InvalidSettings, ..error.within(location) });
        Found { name: name.into(), place: self.clone(), content, front }
    }

    fn locate(&self, skill: &str) -> String {
        format!("{}/{skill}/{FILE}", self.location)
    }

    /// Every skill in it. A place that cannot be read is a warning, so that it hides no other.
    pub async fn list(&self, services: &Services) -> Result<Vec<Found>> {
        let names = match self.folder.names(services).await {
            Ok(names) => names,
            Err(error) => {
                let error = error.unless_outage()?;
                tracing::warn!("skipped the skills in {}: {error}", self.location);
                return Ok(Vec::new());
            }
        };
        let find = |name: String| async move {
            // What was plainly meant for a skill is named, not passed over.
            let stem = name.strip_suffix(".md").unwrap_or(&name);
            let meant = !stem.contains('.')
                && stem != stem.to_uppercase()
                && self.folder.on_disk().is_none_or(|dir| {
                    stem != name || dir.join(&name).read_dir().is_ok_and(|mut inside| inside.next().is_some())
                });
            let stray = || {
                let error = Error::not_found("there is no such file").hint("each skill is a folder with a SKILL.md");
                self.holding(&name, String::new(), Some(error))
            };
            Result::<_>::Ok(self.find(services, &name).await?.or_else(|| meant.then(stray)))
        };
        let found = stream::iter(names).map(find).buffered(SIDE_BY_SIDE);
        found.collect::<Vec<_>>().await.into_iter().filter_map(Result::transpose).collect()
    }
}

impl Found {
    /// Each of that name, in order of precedence.
    pub async fn all(services: &Services, places: &[Place], name: &str) -> Result<Vec<Self>> {
        check_name("skill", name)?;
        let found = try_join_all(places.iter().map(|place| place.find(services, name))).await?;
        Ok(found.into_iter().flatten().collect())
    }

    pub fn location(&self) -> String {
        self.place.locate(&self.name)
    }

    pub fn standing(&self) -> Standing {
        self.place.standing
    }

    /// Why it may not work here.
    pub fn incompatibility(&self) -> Option<String> {
        let requirement = self.front.as_ref().ok()?.unmet_requirement()?;
        Some(format!("skill `{}` asks for {requirement}, and this is {}", self.name, env!("CARGO_PKG_VERSION")))
    }

    async fn open(self, services: &Services) -> Result<Skill> {
        let FrontMatter { description, allowed_tools, .. } = self.front?;
        let (folder, name, standing) = (self.place.folder.join(&self.name), self.name, self.place.standing);
        let dir = mirror::on_disk(services, &folder).await?;
        let root = if let Folder::Confined(root, _) = &folder { Some(Workspace::clone(root)) } else { None };
        let mut skill = Skill {
            dir: resolve_links(&dir).at("resolve", &dir)?,
            name,
            description,
            allowed_tools,
            standing,
            root,
            follows_links: standing != Standing::Unaccepted,
        };
        if standing == Standing::Unaccepted && !skill.allowed_tools.is_empty() {
            let accepted = accepted(&services.bytes(ACCEPTED).await?);
            if accepted.get(&*skill.path().to_string_lossy()) == Some(&skill.allowed_tools) {
                skill.standing = Standing::Trusted;
            }
        }
        Ok(skill)
    }
}

impl Skill {
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn path(&self) -> PathBuf {
        self.dir.join(FILE)
    }
}

impl Skills {
    /// Those that the agent names, and no others.
    pub async fn load(services: &Services, agent: &Agent, project: Option<&Workspace>) -> Result<Self> {
        // Boxed, so that a turn without skills has no room to keep for this.
        if agent.file.skills.allow.is_empty() {
            Ok(Self::default())
        } else {
            Box::pin(Self::find(services, agent, project)).await
        }
    }

    /// The warnings that loading them would give. Nothing is copied to disk.
    pub async fn problems(services: &Services, agent: &Agent, project: Option<&Workspace>) -> Result<Vec<String>> {
        Ok(Self::choose(services, agent, project).await?.0.warnings)
    }

    async fn find(services: &Services, agent: &Agent, project: Option<&Workspace>) -> Result<Self> {
        let (mut skills, chosen) = Self::choose(services, agent, project).await?;
        for opened in join_all(chosen.into_iter().map(|found| found.open(services))).await {
            let skill = skills.keep(agent, opened)?;
            skills.all.extend(skill);
        }
        Ok(skills)
    }

    /// The warnings so far, and the first that loads of each name.
    async fn choose(services: &Services, agent: &Agent, project: Option<&Workspace>) -> Result<(Self, Vec<Found>)> {
        let (mut skills, wanted) = (Self::default(), &agent.file.skills);
        let mut plugins = agent.plugins.to_vec();
        plugins.sort_by_key(|plugin| (plugin.name != super::LOCAL, plugin.name != agent.plugin.name));
        let mut places = Place::all(services, &plugins, project);
        let after_local = places.len() + 1 - agent.plugins.len();
        for written in wanted.paths.iter().rev() {
            let place = Place::named_by(services, agent, written).await;
            places.splice(after_local..after_local, skills.keep(agent, place)?);
        }
        if wanted.allow.len() > SIDE_BY_SIDE {
            // Where this fails, each lookup meets the same cause and reports it.
            join_all(places.iter_mut().map(|place| place.expect_many(services, &wanted.allow))).await;
        }
        let names: indexmap::IndexSet<&String> = wanted.allow.iter().collect();
        let mut chosen = Vec::new();
        for (name, found) in
            names.iter().zip(join_all(names.iter().map(|name| Found::all(services, &places, name))).await)
        {
            let Some(found) = skills.keep(agent, found)? else { continue };
            let working = found.iter().position(|found| found.front.is_ok()).unwrap_or(found.len());
            let broken = found[..working].iter().filter_map(|found| found.front.as_ref().err().map(Error::to_string));
            let missing = found.is_empty().then(|| format!("there is no skill `{name}`"));
            let problems = broken.chain(missing).chain(found.get(working).and_then(Found::incompatibility));
            skills.warnings.extend(problems.map(|problem| format!("agent `{}`: {problem}", agent.name)));
            chosen.extend(found.into_iter().nth(working));
        }
        Ok((skills, chosen))
    }

    /// Makes a warning of a failure that is one skill's alone.
    fn keep<T>(&mut self, agent: &Agent, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Ok(value) => Ok(Some(value)),
            Err(error) => {
                self.warnings.push(format!("agent `{}`: {}", agent.name, error.unless_outage()?));
                Ok(None)
            }
        }
    }

    /// What the model is told of them.
    pub fn listing(&self) -> String {
        let line = |skill: &Skill| {
            let description = text::one_line(&skill.description, MAX_DESCRIPTION_CHARS);
            format!("\n- {}: {description} ({})", skill.name, skill.path().display())
        };
        let lines: String = self.all.iter().map(line).collect();
        let advice = "When a task fits a skill, first read its file with read_file, and follow it. \
                      Paths in it start from its folder.\n";
        if lines.is_empty() { lines } else { format!("{advice}{lines}") }
    }

    /// The skill whose `SKILL.md` is at this path.
    pub fn at(&self, workspace: &Workspace, path: &str) -> Option<&Skill> {
        let path = workspace.dir().join(path);
        let real = path.ends_with(FILE).then(|| resolve_links(path.parent()?).ok())??;
        self.all.iter().find(|skill| skill.dir == real)
    }

    /// A way to read a path that lies in one of the skills, and the path that it takes.
    pub fn reader(&self, workspace: &Workspace, path: &str) -> Option<(Workspace, String)> {
        let written = self.all.first().map(|_| workspace.dir().join(path))?;
        let real = resolve_links(&written).ok()?;
        let reader = self.all.iter().find_map(|skill| {
            let plainly_inside = written.starts_with(&skill.dir) && written.iter().all(|part| part != "..");
            match &skill.root {
                Some(root) => real.starts_with(&skill.dir).then(|| root.clone()),
                // A repository may link to one of the user's own folders, and then gets no more than a skill needs.
                None if real.starts_with(&skill.dir) => Some(workspace.moved_to(&skill.dir, skill.follows_links)),

                None if written == skill.path() || (plainly_inside && skill.follows_links) => {
                    Some(workspace.moved_to(if real.is_dir() { &real } else { real.parent()? }, true))
                }
                None => None,
            }
        });
        Some((reader?, real.to_str()?.into()))
    }

    /// What a confined child needs to read, besides its workspace.
    pub fn dirs(&self) -> Vec<PathBuf> {
        self.all.iter().filter(|skill| skill.root.is_none()).map(|skill| skill.dir.clone()).collect()
    }
}

fn accepted(document: &[u8]) -> BTreeMap<String, String> {
    serde_json::from_slice(document).unwrap_or_default()
}

/// Has these `allowed-tools` count for the skill at `path`, until they change.
pub async fn accept(services: &Services, path: &Path, allowed_tools: &str) -> Result<()> {
    let edit = |old: Option<&[u8]>| {
        let mut all = accepted(old.unwrap_or_default());
        all.insert(path.to_string_lossy().into(), allowed_tools.into());
        Ok(Some(text::to_json(&all)))
    };
    services.store.documents.update(ACCEPTED, edit).await
}

//! Every kind of file that users write, in each of the [`ways`]. It reads like the clean file, or is refused with its
//! name and line, and a save by muaz loses nothing.
//!
//! In a sample, a line that begins with `#?` is a key that people leave without a value.

mod changes;
mod ways;

use self::ways::{FRONT_MATTER, JSON, KEYED, SAVED, SPACED, Way, YAML};
use crate::support::*;

const ANY_YAML: &[&[Way]] = &[SAVED, SPACED, KEYED, YAML];
const MANIFEST: &str = "name: p\nversion: 1\nsettings: {city: {}, other: {}}\n";

#[derive(Default)]
struct Kind {
    path: &'static str,
    clean: &'static str,
    ways: &'static [&'static [Way]],
    /// Commands that show what was read.
    read: &'static [&'static str],
    /// What they must show of the clean file.
    shows: &'static [&'static str],
    /// A command that changes the file.
    save: Option<&'static str>,
    /// An empty file means the same as none.
    may_be_empty: bool,
}

impl Kind {
    async fn check(&self, home: &Home) {
        let (read, saved) = self.outcomes(home, self.clean.as_bytes()).await;
        self.shows.iter().for_each(|part| assert_has(&read, part));
        assert!(self.save.is_none() || read != saved, "the save changes nothing");
        let (mut faults, mut tried) = (Vec::new(), 0);
        for way in self.ways.iter().copied().flatten() {
            let content = (way.write)(self.clean);
            if content == self.clean.as_bytes() {
                continue;
            }
            tried += 1;
            let (now, later) = self.outcomes(home, &content).await;
            let after = std::fs::read(home.path(self.path)).unwrap();
            let (old, new) = (muaz::text::decode(&content), muaz::text::decode(&after));
            let is_lost = |comment: &&str| !new.contains(comment.trim_end());
            let lost = old.split(['\r', '\n']).filter_map(|line| Some(&line[line.find('#').or(line.find("// "))?..]));
            let fault = match way.mistake {
                None if now != read => format!("it reads as {now}"),
                None if later != saved => format!("once saved it reads as {later}\n{new}"),
                None if let Some(comment) = lost.into_iter().find(is_lost) => format!("{comment:?} is lost in {new}"),
                Some(words) if !(now.contains(words) && self.is_placed(&now)) => format!("the error is {now}"),
                Some(_) if later.contains("\n[failed]") && after != content => format!("it became {new}"),
                _ => continue,
            };
            faults.push(format!("{}: {}", way.name, muaz::text::clip(&fault, 900)));
        }
        if self.may_be_empty {
            let nothing = self.outcomes(home, b"").await;
            assert_lacks(format!("{nothing:?}"), "[failed]");
            let (json, yaml) =
                (["\n", "// none\n", "{}", "[]\n"], ["\n", "# none", "--- # none\n...\n", "{}  # none\n"]);
            for content in if self.path.ends_with(".json") { json } else { yaml } {
                tried += 1;
                assert_eq!(self.outcomes(home, content.as_bytes()).await, nothing, "{content:?}");
                assert_eq!(home.read(self.path).contains("none"), content.contains("none"));
            }
        }
        assert!(faults.is_empty(), "{}:\n{}", self.path, faults.join("\n"));
        println!("{tried} ways to write {}", self.path);
    }

    /// What it reads as, before and after a save.
    async fn outcomes(&self, home: &Home, content: &[u8]) -> (String, String) {
        let _ = std::fs::remove_file(home.path("state/mcp.json"));
        home.write(self.path, content);
        let before = self.shown(home).await;
        let Some(save) = self.save else { return (before, String::new()) };
        let ran = home.run(save, "").await;
        (before, if ran.code == 0 { self.shown(home).await } else { format!("{}\n[failed]", ran.stderr) })
    }

    async fn shown(&self, home: &Home) -> String {
        let mut shown = String::new();
        for line in self.read {
            let (ran, asked) = {
                let before = home.model.requests().len();
                (home.run(line, "").await, home.model.requests().split_off(before))
            };
            shown += &match serde_json::from_str::<Value>(&ran.stdout) {
                Ok(mut answer) => {
                    // These repeat the file as it is spelt.
                    answer.as_object_mut().map(|fields| ["yaml", "config", "pins"].map(|key| fields.remove(key)));
                    answer.to_string()
                }
                Err(_) => ran.stdout,
            };
            shown += &ran.stderr;
            shown.extend(asked.iter().map(|request| request.raw.as_str()));
            if ran.code != 0 {
                return shown + "\n[failed]";
            }
        }
        shown
    }

    /// Whether an error names the file and a line. Front matter is a few lines, so its key will do.
    fn is_placed(&self, error: &str) -> bool {
        let name = self.path.rsplit('/').next().unwrap();
        let has_line = |rest: &str| rest.starts_with(|c: char| c.is_ascii_digit()) || rest.starts_with(" line ");
        error.split(&format!("{name}:")).skip(1).any(|rest| has_line(rest) || rest.starts_with(" its front matter"))
    }
}

async fn talking() -> Home {
    let home = Home::new().await;
    home.model.script(vec![says("ok"); 200]);
    home
}

async fn with_plugin() -> Home {
    let home = Home::empty().await;
    home.write("state/plugins/p/plugin.yaml", MANIFEST);
    home
}

#[tokio::test]
async fn config() {
    let clean = "# Réglages
tools:
  built_in:
    write_file: off
#?    search: # later
    shell:
      allow_when: [git status*]
  blocked:
    - memory
web_tools:
  user_agent: Zoé
  https_only: false
#?  denied_urls: # later
  allowlist_only: true
  allow_private_hosts: false
#?budget:
#?  daily_tokens: # later
port: 32000
";
    let shows = &[r#""write_file":"off""#, r#""https_only":false"#, r#""user_agent":"Zoé""#, r#""port":32000"#];
    let (read, save) = (&["config show --json"], Some("config set web_tools.max_content_chars 9"));
    let kind = Kind { path: "state/config.yaml", clean, ways: ANY_YAML, read, shows, save, may_be_empty: true };
    kind.check(&Home::empty().await).await;
}

#[tokio::test]
async fn pins() {
    let clean = "# Règles
tools:
  blocked:
    - shell
web_tools:
  allow_private_hosts: false
  allowlist_only: true
  allowed_urls: [https://bücher.example/*]
budget:
  daily_tokens: 32000
network: none
";
    let shows = &[r#""blocked":["shell"]"#, "bücher", r#""daily_tokens":32000"#, r#""network":"none""#];
    let (read, may_be_empty) = (&["config show --json"], true);
    let kind = Kind { path: "work/pins.yaml", clean, ways: ANY_YAML, read, shows, save: None, may_be_empty };
    kind.check(&Home::empty().await.with("MUAZ_CONFIG_FILE", "pins.yaml")).await;
}

#[tokio::test]
async fn models() {
    let clean = "# Modèles
profiles:
  7:
    type: openai
    default_model: modèle
#?    headers: # later
    context_window: 32000
    prices:
      input: 0.5
      output: 2.5
#?agents: # later
default: 7
";
    let shows = &[r#""name":"7""#, "modèle", r#""context_window":32000"#, r#""input":0.5"#];
    let (read, save) = (&["models list --json"], Some("models set 7 --type openai --model other"));
    let kind = Kind { path: "state/models.yaml", clean, ways: ANY_YAML, read, shows, save, may_be_empty: true };
    kind.check(&Home::empty().await).await;
}

#[tokio::test]
async fn an_agent() {
    let clean = "#?description: # later
prompt: Trie les problèmes
tools:
  built_in:
    write_file: off
  mcp:
    named_alone:
#?skills:
#?  allow: # later
max_steps: 32000
";
    let (path, shows) = ("state/plugins/local/agents/starter.yaml", &["problèmes", "no connector `named_alone`"]);
    Kind { path, clean, ways: ANY_YAML, read: &["run hi"], shows, ..Kind::default() }.check(&talking().await).await;
}

#[tokio::test]
async fn a_prompt_file() {
    let home = talking().await;
    home.agent("starter", "prompt_file: prompt.md");
    let (path, clean) = ("state/plugins/local/prompt.md", "Trie\nles problèmes.\nVite.\n");
    let shows = &[r"Trie\nles problèmes.\nVite."];
    Kind { path, clean, ways: &[SAVED], read: &["run hi"], shows, ..Kind::default() }.check(&home).await;
}

#[tokio::test]
async fn a_pipeline() {
    let clean = "steps:
  - id: 1
    agent: starter
#?    needs: # later
    input: \"{{ input }}\"
  - id: b
    agent: starter
    needs: [1]
#?    input: # later
description: Révise
";
    let (path, read) = ("state/plugins/local/pipelines/p.yaml", &["pipelines show p --json"]);
    let shows = &["Révise", r#""needs":["1"]"#, r#""input":"{{ input }}""#];
    Kind { path, clean, ways: ANY_YAML, read, shows, ..Kind::default() }.check(&Home::empty().await).await;
}

#[tokio::test]
async fn a_custom_command() {
    let (path, clean) =
        ("state/plugins/local/commands/c.yaml", "command: echo\n#?name: # later\ndescription: Répète\n");
    let (read, shows) = (&["commands list --json"], &[r#""description":"Répète","error":null"#]);
    let kind = Kind { path, clean, ways: ANY_YAML, read, shows, ..Kind::default() };
    kind.check(&Home::empty().await).await;
}

#[tokio::test]
async fn a_manifest() {
    let clean = "name: p
#?description: # later
settings:
  city:
    default: Zürich
    secret: false
  named_alone:
  token:
    secret: true
version: 1.2
";
    let (read, shows) =
        (&["plugins show p --json"], &["Zürich", "named_alone", r#""secret":true"#, r#""version":"1.2""#]);
    let kind = Kind { path: "state/plugins/p/plugin.yaml", clean, ways: ANY_YAML, read, shows, ..Kind::default() };
    kind.check(&Home::empty().await).await;
}

#[tokio::test]
async fn the_list_of_plugins() {
    let clean = "# Installés\np:\n  enabled: false\n#?  source: # later\n  trusted: true\n  priority: 32000\n";
    let (read, shows) = (&["plugins show p --json"], &[r#""enabled":false"#, r#""trusted":true"#, "32000"]);
    let (path, save) = ("state/plugins.yaml", Some("plugins priority p 7"));
    Kind { path, clean, ways: ANY_YAML, read, shows, save, may_be_empty: true }.check(&with_plugin().await).await;
}

#[tokio::test]
async fn a_plugins_settings() {
    let (path, clean) = ("state/plugins/p/config.yaml", "#?other: # later\ncity: Zürich\n");
    let (read, save) = (&["plugins config p --json"], Some("plugins config p other 1.10"));
    let kind = Kind { path, clean, ways: ANY_YAML, read, shows: &["Zürich"], save, may_be_empty: true };
    kind.check(&with_plugin().await).await;
}

#[tokio::test]
async fn a_skill() {
    let clean = "---\nname: s\ndescription: Use when: tests échouent\nallowed-tools:\n  - Read\n---\nThe body\n";
    let (path, read) = ("state/plugins/local/skills/s/SKILL.md", &["skills list --json"]);
    let shows = &[r#""description":"Use when: tests échouent""#, r#""allowed_tools":"Read""#];
    let kind = Kind { path, clean, ways: &[SAVED, SPACED, KEYED, FRONT_MATTER], read, shows, ..Kind::default() };
    kind.check(&Home::empty().await).await;
}

const SERVERS: &str = r#"{
  "mcpServers": {
    "a": {"command": "srv", "args": ["/home/zoé", 1.10], "timeout_secs": 30},
    "b": {"url": "https://b.test//mcp", "enabled": false}
  }
}
"#;
const ANY_JSON: &[&[Way]] = &[SAVED, SPACED, JSON];
const CONNECTORS: &[&str] =
    &[r#"["srv","/home/zoé","1.10"]"#, r#""timeout_secs":30"#, r#"b.test//mcp","enabled":false"#];

#[tokio::test]
async fn connectors() {
    let list = r#"[
  {"name": "a", "command": "srv", "args": ["/home/zoé", 1.10], "timeout_secs": 30},
  {"name": "b", "url": "https://b.test//mcp", "enabled": false}
]
"#;
    let (path, read, save) = ("state/mcp.json", &["mcp list --json"], Some("mcp add stdio z -- z"));
    for clean in [list, SERVERS] {
        let kind = Kind { path, clean, ways: ANY_JSON, read, shows: CONNECTORS, save, may_be_empty: clean == list };
        kind.check(&Home::empty().await).await;
    }
}

#[tokio::test]
async fn another_clients_file() {
    let (path, read) = ("work/theirs.json", &["mcp import theirs.json", "mcp list --json"]);
    let kind = Kind { path, clean: SERVERS, ways: ANY_JSON, read, shows: CONNECTORS, ..Kind::default() };
    kind.check(&Home::empty().await).await;
}

#[tokio::test]
async fn a_key_file() {
    let home = Home::empty().await;
    let key = home.with("MUAZ_MASTER_KEY", KEY_A).ok("scope-key").await;
    let (clean, shows) = (format!("{KEY_A}\n").leak(), vec![&*key.leak()].leak());
    let kind = Kind { path: "work/key", clean, ways: &[SAVED, SPACED], read: &["scope-key"], shows, ..Kind::default() };
    kind.check(&home.with("MUAZ_MASTER_KEY_FILE", "key")).await;
}

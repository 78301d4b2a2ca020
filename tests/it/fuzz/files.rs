//! YAML and its edits, `mcp.json`, front matter and archives.

use std::collections::BTreeMap;
use std::io::{Cursor, Write};
use std::path::{Component, Path};

use muaz::connectors::{Connector, registry};
use muaz::plugins::agents::AgentFile;
use muaz::plugins::archive::Package;
use muaz::plugins::front_matter::FrontMatter;
use muaz::plugins::manifest::Manifest;
use muaz::settings::config::Config as Settings;
use muaz::settings::{keys, yaml};

use super::*;
use crate::support::{Value, json};

const YAML: &[&str] = &[
    ": ", ":", "- ", "  ", "# c", " #", "&a ", "*a", "<<: ", "? ", "|", ">-", "[", "]", "{", "}", ",", "---", "...",
    "~", "null", "no", "off", "1.10", "0x1", ".inf", "!!str ", "%", "@", "`", "${X}", "port", "a",
];
const FILES: &[&str] = &[
    "# top\nport: 1 # beside\ntools:\n  # above\n  default: off\n  blocked:\n    - shell\n  built_in: {search: ask}\nbudget:\n",
    "description:\nprompt: |\n  One\n  # two\ntools:\n  mcp:\n    a: &r {level: ask}\n    b: *r\n    c:\nskills:\n  allow: [x]\n",
    "name: p\nversion: 1\nsettings:\n- name: a\n  default:\n- {name: b, secret: true}\n",
    "{\"port\": 1, \"tools\": {\"blocked\": [\"shell\"]}}\n",
];

#[test]
fn yaml_is_read_or_refused_by_name() {
    check(200, mutated(FILES, YAML), |file| {
        let bytes = file.as_bytes();
        let (config, agent) = (yaml::parse::<Settings>("f.yaml", bytes), yaml::parse::<AgentFile>("f.yaml", bytes));
        for error in [config.clone().err(), agent.err(), Manifest::parse("f.yaml", bytes).err()].into_iter().flatten() {
            assert!(error.message.starts_with("f.yaml:"), "{error}");
        }
        if !file.contains('\r') {
            assert_eq!(yaml::parse::<Settings>("f.yaml", file.replace('\n', "\r\n").as_bytes()).ok(), config.ok());
        }
    });
}

#[test]
fn an_edit_of_yaml_changes_one_key_or_nothing() {
    let key =
        select(vec!["port", "tools.default", "tools.blocked", "tools.mcp.a.level", "budget.new", "tools", "prompt"]);
    let value = prop::option::of(select(vec![json!(2), json!("a: b"), json!(["x", "y"]), json!({"k": "one\ntwo"})]));
    check(300, (mutated(FILES, YAML), key, value), |(file, key, value)| {
        let Ok(mut tree) = yaml::parse_mapping("f", file.as_bytes()) else { return };
        keys::set(&mut tree, key, value);
        match yaml::rewrite("f", file.as_bytes(), &tree) {
            Ok(saved) => {
                assert_eq!(yaml::parse_mapping("f", &saved).unwrap(), tree);
                let saved = String::from_utf8(saved).unwrap();
                assert!(!file.starts_with("# top\n") || saved.contains("# top"), "{saved}");
                assert!(!file.contains("\ntools:\n  # above\n") || saved.contains("# above"), "{saved}");
            }
            Err(error) => assert!(error.message.contains("cannot be changed"), "{error}"),
        }
    });
}

#[test]
fn any_text_is_saved_in_yaml_as_that_text() {
    let file = select(vec!["", "# c\na: b\n", "{a: b}\n", "a: |\n  b\n"]);
    check(300, (file, soup(YAML, 3), soup(YAML, 6)), |(file, key, text)| {
        let mut tree = yaml::parse_mapping("f", file.as_bytes()).unwrap();
        let key = format!("k{key}");
        tree.insert(key.clone(), text.clone().into());
        let saved = yaml::rewrite("f", file.as_bytes(), &tree).unwrap();
        assert_eq!(yaml::parse::<BTreeMap<String, String>>("f", &saved).unwrap()[&key], text);
    });
}

#[test]
fn a_connector_that_is_added_and_removed_leaves_the_others() {
    let files = [
        "// c\n[{\"name\": \"a\", \"command\": \"x 'y z'\", \"env\": {\"K\": \"${K}\"}},\n{\"id\": \"b\", \"url\": \"https://b.test\"}]",
        "{\"mcpServers\": {\"a\": {\"command\": \"x\", \"args\": [1.10]}, /* c */ \"b\": {\"url\": \"http://localhost\"},}}",
        "{\"mcp\": {\"servers\": {}}, \"servers\": []}",
    ];
    check(400, (mutated(&files, &[JSON, &["//", "/*", "${", "```"]].concat()), soup(JSON, 4)), |(file, word)| {
        let sound = |bytes: &[u8]| {
            let all = registry::parse("f", bytes).map_err(|error| assert!(error.message.starts_with('f')));
            all.map(|all| all.into_iter().map(|(name, connector)| (name, connector.ok())).collect::<Vec<_>>())
        };
        let new = Connector::read(Some("new"), &json!({"command": "x", "args": [word]})).unwrap();
        let (before, added) = (sound(file.as_bytes()), registry::edit(file.as_bytes(), "new", Some(&new)));
        let Ok(added) = added else { return };
        assert!(sound(&added).unwrap().contains(&("new".into(), Some(new))));
        assert_eq!(sound(&registry::edit(&added, "new", None).unwrap()), before);
    });
}

#[test]
fn front_matter_has_a_description_whatever_its_line_ends() {
    let files = [
        "---\nname: s\ndescription: Use when: é\nallowed-tools: [Read, 'Bash(git:*)']\nmetadata:\n  a: b\n---\nBody\n",
        "# Title\n\n---\n  description: >-\n    one\n    two\n  allowed-tools:\n  - Read # c\n...\n",
        "<!-- c -->\n---\ndescription: \"a\"\ncompatibility: muaz>=99.0, git\n---",
    ];
    check(1000, mutated(&files, YAML), |file| {
        let front = FrontMatter::parse(&file);
        if !file.contains('\r') {
            assert_eq!(FrontMatter::parse(&file.replace('\n', "\r\n")), front);
        }
        let Ok(front) = front else { return };
        assert!(front.is_implied || !front.description.is_empty());
        assert!(front.unmet_requirement().is_none() || front.compatibility.contains("muaz"));
    });
}

#[test]
fn a_description_that_muaz_writes_is_the_one_that_it_reads() {
    check(500, soup(YAML, 8), |text| {
        let description = format!("d{text}");
        let head = yaml::render(&json!({"name": "s", "description": description.trim()})).unwrap();
        let read = FrontMatter::parse(&format!("---\n{head}---\n")).unwrap().description;
        assert!(read.lines().map(str::trim_end).eq(description.trim().lines().map(str::trim_end)), "{read:?}");
    });
}

#[test]
fn an_archive_gives_only_plain_paths_and_packs_to_the_same_files() {
    let files = [("p/plugin.yaml", "name: p\nversion: 1\n"), ("p/skills/s/SKILL.md", "text"), ("p/a", "")];
    let (mut zip, mut tar) = (zip::ZipWriter::new(Cursor::new(Vec::new())), tar::Builder::new(Vec::new()));
    for (path, content) in files {
        zip.start_file(path, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(content.as_bytes()).unwrap();
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        tar.append_data(&mut header, path, content.as_bytes()).unwrap();
    }
    let (zip, tar) = (zip.finish().unwrap().into_inner(), tar.into_inner().unwrap());
    let packed = Package::unpack(&tar).unwrap().pack().unwrap();
    let tokens = ["..", "/", "../", "\\..\\", "C:", "."];
    let holds = |archive: &[u8]| {
        let Ok(package) = Package::unpack(archive) else { return };
        let is_plain = |path: &String| Path::new(path).components().all(|part| matches!(part, Component::Normal(_)));
        assert!(package.files.keys().all(is_plain), "{:?}", package.files.keys());
        // Without the folder that was packed, a first name such as `C:` is refused.
        if !package.files.keys().any(|path| path.contains(':')) {
            assert_eq!(Package::unpack(&package.pack().unwrap()).unwrap().files, package.files);
        }
    };
    check(200, (mutated_bytes(vec![zip.clone(), tar, packed], &tokens), soup(&tokens, 5)), |(archive, name)| {
        holds(&archive);
        // A changed byte seldom gets past a checksum, so names are tried in sound archives too.
        let mut named = zip::ZipWriter::new_append(Cursor::new(zip.clone())).unwrap();
        if named.start_file(format!("p/{name}"), zip::write::SimpleFileOptions::default()).is_ok() {
            holds(&named.finish().unwrap().into_inner());
        }
    });
}

#[test]
fn a_tools_schema_becomes_an_object_with_properties() {
    let schemas = [
        r##"{"anyOf": [{"properties": {"a": {"type": "array"}}, "required": ["a"]}, {"$ref": "#/$defs/b"}], "$defs": {"b": {"$ref": "#"}}}"##,
        r#"{"type": "object", "properties": {"a": {"type": ["array", "null"]}}, "allOf": [{"required": ["b"]}]}"#,
    ];
    check(1000, (mutated(&schemas, JSON), soup(&["a", "_", "__", ".", "/"], 80)), |(schema, name)| {
        let Ok(schema) = serde_json::from_str::<Value>(&schema) else { return };
        let Ok(tool) = muaz::connectors::Tool::new(&name, json!({"name": name, "inputSchema": schema})) else { return };
        let shown = tool.for_model();
        assert!(json!(shown.parameters)["type"] == "object" && json!(shown.parameters)["properties"].is_object());
        assert!(shown.name.len() <= 64 && shown.name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)));
        assert!(schema.is_null() || *tool.schema() == schema);
    });
}

//! Registries built with `pack` and `index`, signed by the real minisign, and served as plain files.

use http::{StatusCode, Uri};

use super::*;

/// A registry in `work/NAME`, with a key of the same name.
pub struct Registry {
    home: Home,
    name: &'static str,
    url: String,
}

impl Registry {
    pub async fn new(home: &Home, name: &'static str) -> Self {
        let dir = home.path(&format!("work/{name}"));
        let file = async move |uri: Uri| std::fs::read(dir.join(&uri.path()[1..])).map_err(|_| StatusCode::NOT_FOUND);
        let registry = Self { home: home.clone(), name, url: serve(axum::Router::new().fallback(file)).await };
        registry.minisign(&["-G", "-W", "-p", &format!("{name}.pub"), "-s", &format!("{name}.key")]);
        registry
    }

    fn minisign(&self, arguments: &[&str]) {
        let ran = std::process::Command::new(provided("TEST_MINISIGN"))
            .args(arguments)
            .current_dir(self.home.path("work"))
            .output()
            .unwrap();
        assert!(ran.status.success(), "{ran:?}");
    }

    pub async fn publish(&self, plugin: &str) {
        self.home.ok(&format!("plugins pack {plugin} --out {}", self.name)).await;
        self.home.ok(&format!("plugins index {}", self.name)).await;
        self.sign(self.name);
    }

    async fn release(&self, version: &str) {
        author(&self.home, "p", version, &[("agents/a.yaml", &format!("description: from {}", self.name))]);
        self.publish("p").await;
    }

    fn sign(&self, key: &str) {
        self.minisign(&["-S", "-s", &format!("{key}.key"), "-m", &format!("{}/index.json", self.name)]);
    }

    fn key(&self) -> String {
        self.home.read(&format!("work/{}.pub", self.name)).lines().last().unwrap().into()
    }

    pub fn entry(&self) -> Value {
        json!({"name": self.name, "index_url": format!("{}/index.json", self.url), "trusted_keys": [self.key()], "allow_plaintext": true})
    }

    fn entry_with(&self, key: &str, value: Value) -> Value {
        let mut entry = self.entry();
        entry[key] = value;
        entry
    }
}

fn use_registries(home: &Home, entries: &[Value]) {
    home.config(&json!({"plugin_registries": entries}).to_string());
}

#[tokio::test]
#[ignore = "needs minisign"]
async fn minisign_only_what_the_registrys_own_key_signed_is_installed() {
    let home = Home::new().await;
    let (corp, other) = (Registry::new(&home, "corp").await, Registry::new(&home, "other").await);
    other.release("9").await;
    corp.release("1").await;
    use_registries(&home, &[corp.entry(), other.entry()]);
    // Each is an error, though the next registry has the plugin.
    let refused = async |reason: &str| {
        assert_has(home.fails("plugins install p").await, reason);
        assert!(!home.path("state/plugins/p").exists());
    };
    let index = home.read("work/corp/index.json");
    home.write("work/corp/index.json", index.replace("\"1\"", "\"2\""));
    refused("its index has changed since it was signed").await;
    corp.sign("corp");
    refused("the index says 2, but the archive holds p 1").await;
    home.write("work/corp/index.json", index);
    corp.sign("other");
    refused("signed by a key that is not among its `trusted_keys`").await;
    std::fs::remove_file(home.path("work/corp/index.json.minisig")).unwrap();
    refused("its index is not signed").await;
    corp.sign("corp");
    std::fs::copy(home.path("work/other/p-9.tar.gz"), home.path("work/corp/p-1.tar.gz")).unwrap();
    refused("does not match the SHA-256").await;
    corp.release("1").await;
    use_registries(&home, &[corp.entry_with("allow_plaintext", json!(false)), other.entry()]);
    refused("is not HTTPS").await;

    use_registries(&home, &[corp.entry(), other.entry()]);
    assert_eq!(column(&home.json("plugins search P").await, "registry"), json!(["corp"]));
    home.ok("plugins install p").await;
    let shown = home.json("plugins show p").await;
    assert_eq!(json!([shown["source"], shown["key"], shown["trusted"]]), json!(["registry:corp", corp.key(), false]));
    assert_has(home.fails("plugins install auto-sde").await, "no registry has");
}

#[tokio::test]
#[ignore = "needs minisign"]
async fn minisign_an_update_needs_a_serial_no_lower_and_the_pinned_key() {
    let home = Home::new().await;
    let (corp, second) = (Registry::new(&home, "corp").await, Registry::new(&home, "second").await);
    let mut entry = corp.entry_with("trusted_keys", json!([corp.key(), second.key()]));
    entry["require_signed"] = json!(false);
    second.release("20").await;
    corp.release("1.9").await;
    let old = home.read("work/corp/index.json");
    use_registries(&home, &[entry.clone()]);
    home.ok("plugins install p").await;
    use_registries(&home, &[second.entry(), entry]);
    corp.release("1.10").await;

    corp.sign("second");
    assert_has(home.fails("plugins update p").await, "is pinned to the key");
    std::fs::remove_file(home.path("work/corp/index.json.minisig")).unwrap();
    assert_has(home.fails("plugins update p").await, "is pinned to the key");
    corp.sign("corp");
    assert_has(home.run("plugins update p", "").await.stderr, "from 1.9 to 1.10");
    home.write("work/corp/index.json", old);
    corp.sign("corp");
    assert_has(home.fails("plugins update p").await, "serial 1, older than the 2 already seen");
    assert_eq!(
        (home.read("state/registry-state.json"), &home.json("plugins show p").await["version"]),
        (r#"{"corp":2}"#.into(), &json!("1.10"))
    );
}

#[tokio::test]
#[ignore = "needs minisign"]
async fn minisign_pinned_registries_are_the_only_source_and_stay_reachable_offline() {
    let home = Home::hosted("a").await.with("MUAZ_NETWORK", "none");
    let corp = Registry::new(&home, "corp").await;
    let listing =
        json!({"name": "wiki", "core": true, "description": "The wiki", "entry": {"command": ["wiki-server"]}});
    home.write("work/corp/index.json", json!({"serial": 7, "connectors": [listing]}).to_string());
    corp.release("1").await;
    home.ok(&format!("config set plugin_registries '{}'", json!([corp.entry()]))).await;
    assert_has(home.fails("plugins install p").await, "under `network: none`");

    home.write(
        "pins.yaml",
        json!({"plugin_registries": [corp.entry()], "mcp": {"allowed_commands": ["wiki-server"]}}).to_string(),
    );
    let home = home.with("MUAZ_CONFIG_FILE", &home.text_path("pins.yaml"));
    for source in ["./p", "corp/p-1.tar.gz", &format!("{}/p-1.tar.gz", corp.url)] {
        assert_has(home.fails(&format!("plugins install {source}")).await, "pins `plugin_registries`");
    }
    home.ok("plugins install p").await;
    let wiki = home.json("mcp catalog").await.as_array().unwrap().last().unwrap().clone();
    assert_eq!(json!([wiki["name"], wiki["registry"], wiki["core"]]), json!(["wiki", "corp", false]));
    home.ok("mcp install wiki").await;
    assert_eq!(home.json("mcp list").await[0]["entry"]["command"], json!(["wiki-server"]));
}

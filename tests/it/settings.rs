//! Settings files as people write them, break them and share them between processes.

use crate::support::*;

#[tokio::test]
async fn a_mistake_names_its_file_line_and_key_and_the_file_is_left_alone() {
    let home = Home::new().await;
    let gateway = home.gateway().await;
    let cases = [
        (
            "port: 1\nweb_tools:\n  https_onyl: true\n",
            "config.yaml:3: `web_tools.https_onyl` is not a known key",
            "did you mean `https_only`?",
        ),
        ("tools:\n  built_in:\n    shell: atuo\n", "config.yaml:3: `tools.built_in.shell`", "did you mean `auto`?"),
        ("tools:\n  blocked: [shel]\n", "config.yaml:2: `tools.blocked", "did you mean `shell`?"),
        ("\nport: 70000\n", "config.yaml:2: `port`", "from 0 to 65535"),
        ("port: 1\nnetwork: [none\n", "config.yaml:", ""),
        ("port: 1\nport: 2\n", "config.yaml:2", "duplicate"),
    ];
    for (yaml, place, advice) in cases {
        home.config(yaml);
        let from_api = gateway.refused("POST /api/sessions", json!({}), 400, "INVALID_SETTINGS").await;
        for error in [
            from_api,
            home.fails("config show").await,
            home.fails("gateway --port 0").await,
            home.fails("config set retention_days 9").await,
        ] {
            assert_has(&error, place);
            assert_has(&error, advice);
        }
        assert_eq!(home.read("state/config.yaml"), yaml);
    }
    home.config("port: 1\nprot: 2\n");
    home.ok("config unset prot").await;
    gateway.session().await;
}

#[tokio::test]
async fn a_file_reads_the_same_however_it_was_saved() {
    let home = Home::new().await;
    let clean = "# é\ntools:\n  default: off\nweb_tools:\n  https_only: false\n";
    let wide: Vec<u8> = "\u{feff}".encode_utf16().chain(clean.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let others = [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        format!("---\n{}", clean.trim_end()),
        format!("{clean}budget:\n  # daily_tokens: 1\nweb_search: ~\nport:\n"),
        clean.replace("false", "no"),
        clean.replace("false", "False"),
        clean.replace('\n', "\r"),
        clean.replace("false", "'false'"),
    ];
    home.config(clean);
    let expected = home.json("config show").await["effective"].clone();
    assert_eq!(expected["tools"]["default"], "off");
    for content in others.map(String::into_bytes).into_iter().chain([wide]) {
        home.write("state/config.yaml", &content);
        assert_eq!(home.json("config show").await["effective"], expected, "{}", String::from_utf8_lossy(&content));
        home.ok("config set retention_days 9").await;
        assert_has(home.read("state/config.yaml"), "# é");
    }
}

#[tokio::test]
async fn saving_keeps_comments_and_links_and_takes_values_as_typed() {
    let home = Home::new().await;
    home.write("dotfiles.yaml", "# top\nport: 1 # why\n");
    std::os::unix::fs::symlink(home.path("dotfiles.yaml"), home.path("state/config.yaml")).unwrap();
    for line in [
        "port 2",
        "tools.built_in.shell off",
        "tools.built_in.shell.allow_when 'git status*, program=ls'",
        "web_tools.user_agent 'a: b'",
    ] {
        home.ok(&format!("config set {line}")).await;
    }
    assert!(home.read("dotfiles.yaml").starts_with("# top\nport: 2 # why\n"));
    let gateway = home.gateway().await;
    let mut config = gateway.get("/api/config").await["config"].clone();
    assert_eq!(
        config["tools"]["built_in"]["shell"],
        json!({"allow_when": ["git status*", "program=ls"], "level": "off"})
    );
    config["port"] = json!(3);
    assert_eq!(gateway.ok("PUT /api/config", config).await["effective"]["web_tools"]["user_agent"], "a: b");
    assert!(home.read("dotfiles.yaml").starts_with("# top\nport: 3 # why\n"));
    for (line, cause) in [
        ("set prot 1", "did you mean `port`?"),
        ("unset prot", "is not set"),
        ("set default_agent x", "no agent `x`"),
        ("set workspace_root /no", "not a directory"),
    ] {
        assert_has(home.fails(&format!("config {line}")).await, cause);
    }
}

#[tokio::test]
async fn changes_made_at_once_by_many_processes_all_survive() {
    let home = Home::new().await;
    let gateway = home.gateway().await;
    let commands = (0..6).map(async |n| {
        drop(home.ok(&format!("models set cli{n} --type openai --model x --api-key key-number-{n}")).await)
    });
    let requests = (0..6).map(async |n| {
        gateway
            .ok(
                &format!("PUT /api/models/api{n}"),
                json!({"type": "openai", "default_model": "x", "api_key": "a-literal"}),
            )
            .await;
    });
    tokio::join!(futures_util::future::join_all(commands), futures_util::future::join_all(requests));
    let count = async |line: &str| home.json(line).await.as_array().unwrap().len();
    assert_eq!([count("models list").await, count("secret list").await, count("audit").await], [13, 12, 24]);
}

#[tokio::test]
async fn an_address_that_would_not_work_or_holds_a_password_is_not_saved() {
    let home = Home::new().await;
    for key in ["telemetry.otlp_endpoint", "web_search.base_url"] {
        for address in ["localhost:4318", "http://me:hunter2@localhost:4318"] {
            let error = home.fails(&format!("config set {key} {address}")).await;
            assert_has(&error, &format!("`{key}`: must begin with http://"));
            assert_lacks(error + &home.dump("state"), "hunter2");
        }
    }
}

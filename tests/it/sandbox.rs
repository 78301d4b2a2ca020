//! What a hosted agent's shell can and cannot do. Every target is the test's own file, process or server.

use crate::support::*;

const NOBODY: u32 = 65534;

async fn tenant(uid: Option<u32>) -> (Home, Gateway) {
    let mut home = Home::hosted("a")
        .await
        .without("MUAZ_WORKSPACE_ROOT")
        .with("OPERATORS", "operator-value")
        .without("MUAZ_GATEWAY_TOKEN");
    home.write("mounted/key", KEY_A);
    home.write("state.scopes/a/gateway-token", TOKEN);
    home.write("state.scopes/a/config.yaml", "tools: {built_in: {shell: auto}}");
    home.write("state.scopes/b/memory/global.md", "neighbour-value");
    home.write("state.workspaces/b/f", "neighbour-value");
    if let Some(uid) = uid {
        home = home.run_by(uid).await;
    }
    let home =
        home.with("MUAZ_MASTER_KEY_FILE", &home.text_path("mounted/key")).with("MUAZ_MASTER_KEY_PREVIOUS", KEY_B);
    let home = home.with("MUAZ_STORE", &format!("fs:{}", home.text_path("state")));
    let gateway = home.gateway().await;
    (home, gateway)
}

fn connect(home: &Home) -> String {
    format!("echo > /dev/tcp/{}", home.model.url.trim_start_matches("http://").replace(':', "/"))
}

#[tokio::test]
async fn a_hosted_shell_works_in_its_workspace_and_reaches_nothing_else() {
    let users = [Some(None), rustix::process::geteuid().is_root().then_some(Some(NOBODY))];
    for uid in users.into_iter().flatten() {
        let (home, gateway) = tenant(uid).await;
        let work =
            "git init -q . && echo x > f && mv f g && cp g $TMPDIR/t && cp g ~/c && cat ~/c && (sleep 9 & kill $!)";
        assert_eq!(gateway.shell(work).await.unwrap(), "x\n[exit status 0]");

        let (root, pid) = (home.root.display(), gateway.pid());
        let attempts = [
            format!("cat {root}/mounted/key"),
            format!("cat {root}/state.scopes/a/gateway-token"),
            format!("cat {root}/state.scopes/b/memory/global.md"),
            format!("cat {root}/defaults/models.yaml"),
            "cat ../b/f".into(),
            "ls ..".into(),
            "ln ../b/f linked".into(),
            format!("echo x > {root}/state.scopes/a/config.yaml"),
            format!("touch {root}/new"),
            format!("cat /proc/{pid}/environ"),
            format!("head -c 1 /proc/{pid}/mem"),
            format!("ls /proc/{pid}/cwd/"),
            format!("kill -0 {pid}"),
            "kill -0 $PPID".into(),
            connect(&home),
        ];
        for attempt in attempts {
            let refusal = gateway.shell(&attempt).await.expect_err(&attempt);
            assert!(
                ["denied", "not permitted", "cross-device"].iter().any(|word| refusal.contains(word)),
                "{attempt}: {refusal}"
            );
        }
        let environment = gateway.shell("env").await.unwrap();
        ["MUAZ_", "operator-value", "AWS_", KEY_B].iter().for_each(|absent| assert_lacks(&environment, absent));
    }
}

#[tokio::test]
async fn ports_are_the_operators_to_open_and_pinned_egress_shuts_them_all() {
    let (home, _) = tenant(None).await;
    home.write("pins.yaml", format!("sandbox: {{tcp_ports: [{}]}}", home.model.url.rsplit(':').next().unwrap()));
    let opened = home.with("MUAZ_CONFIG_FILE", &home.text_path("pins.yaml"));
    opened.gateway().await.shell(&connect(&home)).await.unwrap();
    opened.with("MUAZ_ALLOWED_URLS", "https://example.com/*").gateway().await.shell(&connect(&home)).await.unwrap_err();

    let external = home.with("MUAZ_SANDBOX", "external").gateway().await;
    external.shell(&connect(&home)).await.unwrap();
    external.shell("cat ../b/f").await.unwrap_err();
    external.shell("python3 -c 'import multiprocessing; multiprocessing.Lock()'").await.unwrap();
}

#[tokio::test]
async fn state_inside_a_pinned_root_stays_hidden() {
    let (home, _) = tenant(None).await;
    home.write(".aws/credentials", "operator-value");
    home.write("work/f", "mine");
    let gateway = home.with("MUAZ_WORKSPACE_ROOT", &home.text_path("")).gateway().await;
    assert_eq!(gateway.shell("cat work/f").await.unwrap(), "mine\n[exit status 0]");
    for path in ["mounted/key", ".aws/credentials", "state.scopes/b/memory/global.md", "state.workspaces/b/f"] {
        assert_has(gateway.shell(&format!("cat {path}")).await.unwrap_err(), "denied");
        assert_has(gateway.tool("read_file", json!({"path": path})).await.unwrap_err(), "muaz's own state");
    }
}

#[tokio::test]
async fn a_hosted_shell_changes_the_modes_owners_and_times_of_its_own_files_alone() {
    use std::os::unix::fs::MetadataExt;
    let users = [Some(None), rustix::process::geteuid().is_root().then_some(Some(NOBODY))];
    for uid in users.into_iter().flatten() {
        let (home, gateway) = tenant(uid).await;
        let own = "mkdir d && touch d/f && chmod -R 750 d && cp -a d e && tar c e | tar xp -C d && cd d && \
                   python3 -c 'import os; os.fchmod(os.open(\"f\", 0), 0o604)' && stat -c %a f e/f";
        assert_eq!(gateway.shell(own).await.unwrap(), "604\n750\n[exit status 0]");
        assert_has(gateway.shell("chmod 600 missing").await.unwrap_err(), "No such file");
        let times = "cd d && touch -d @1000 f && ln -s f l && touch -hd @2000 l && cp -p f g && chown -h $(id -u):$(id -g) f l && \
                     touch /dev/null && chmod 640 /dev/fd/3 3<g && stat -c '%Y %a' f l g && touch f && find f -mmin -9 && \
                     python3 -c 'import os; os.truncate(\"f\", 3)' && stat -c %s f";
        assert_eq!(gateway.shell(times).await.unwrap(), "1000 604\n2000 777\n1000 640\nf\n3\n[exit status 0]");
        // No later command could start, to put it right.
        assert_has(gateway.shell("chmod 644 .").await.unwrap_err(), "Operation not permitted");
        assert_eq!(gateway.shell("chmod 750 . && stat -c %a .").await.unwrap(), "750\n[exit status 0]");

        let others = ["state.workspaces/b/f", "state.workspaces", "state.scopes/a/config.yaml", "defaults"];
        let modes = || {
            others.map(|path| {
                home.path(path).metadata().map(|file| (file.mode(), file.ctime(), file.ctime_nsec())).unwrap()
            })
        };
        let before = modes();
        for path in others.map(|path| home.text_path(path)) {
            let code = r#"import os, sys; os.chmod("/proc/self/fd/%d" % os.open(sys.argv[1], os.O_PATH), 0)"#;
            let by_descriptor = format!("python3 -c '{code}' {path}");
            for attempt in [
                format!("chmod 0 {path}"),
                format!("ln -sfn {path} link && chmod 0 link"),
                by_descriptor,
                format!("chown $(id -u) {path}"),
                format!("touch -cd @1 {path}"),
            ] {
                assert_has(gateway.shell(&attempt).await.unwrap_err(), "Operation not permitted");
            }
        }
        assert_eq!(modes(), before);
    }
}

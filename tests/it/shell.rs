//! The shell tool and its children.

use crate::support::*;

async fn allowed() -> Home {
    let home = Home::new().await;
    home.config("tools: {built_in: {shell: auto}}");
    home
}

#[tokio::test]
async fn output_and_errors_come_back_with_the_status() {
    let home = allowed().await;
    let gateway = home.gateway().await;
    assert_eq!(gateway.shell("echo out; echo err >&2; exit 3").await.unwrap_err(), "out\nerr\n[exit status 3]");
    assert_eq!(gateway.shell("mkdir d").await.unwrap(), "[exit status 0]");
    assert_eq!(gateway.shell("kill -9 $$").await.unwrap_err(), "[exit status 137]");
}

#[tokio::test]
async fn background_children_end_with_the_command() {
    let home = allowed().await;
    let gateway = home.gateway().await;
    let detach = if cfg!(target_os = "linux") { "setsid" } else { "" };
    let command = format!(
        "sleep 300 & echo $! > a; ({detach} sh -c 'echo $$ > b; exec sleep 300' &); until [ -s b ]; do :; done; echo hi"
    );
    assert_eq!(gateway.shell(&command).await.unwrap(), "hi\n[exit status 0]");
    assert!(!is_alive(&home.read("work/a")) && !is_alive(&home.read("work/b")));

    let slow = json!({"command": "echo so far; sleep 300 & echo $! > c; wait", "timeout_secs": 2});
    assert_eq!(gateway.tool("shell", slow).await.unwrap_err(), "so far\n[timed out after 2 seconds, and was killed]");
    assert!(!is_alive(&home.read("work/c")));
}

#[tokio::test]
async fn nothing_waits_for_input() {
    let home = allowed().await;
    let gateway = home.gateway().await;
    assert_eq!(gateway.shell("cat; echo ended").await.unwrap(), "ended\n[exit status 0]");
    assert_has(gateway.shell("read password < /dev/tty").await.unwrap_err(), "/dev/tty");
    let commit = "git init -q && git -c user.name=n -c user.email=n@example.com commit --allow-empty";
    assert_has(gateway.shell(commit).await.unwrap_err(), "-m");
    let paged = gateway.shell("seq 1000 | more").await.unwrap();
    assert!(paged.ends_with("999\n1000\n[exit status 0]"), "{paged}");
}

#[tokio::test]
async fn endless_output_is_capped_and_the_timeout_still_fires() {
    let home = allowed().await;
    let gateway = home.gateway().await;
    let output = gateway.shell("echo start; head -c 100000000 /dev/zero | tr '\\0' x; echo end").await.unwrap();
    assert!(
        output.len() < (4 << 20) + 100 && output.starts_with("start\nxx") && output.ends_with("xxend\n[exit status 0]")
    );
    assert_has(output, "[… 95805706 bytes of output dropped …]");
    if cfg!(target_os = "linux") {
        let before = gateway.peak_bytes();
        assert_has(gateway.shell("head -c 500000000 /dev/zero | tr '\\0' x").await.unwrap(), "bytes of output dropped");
        assert!(gateway.peak_bytes() < before + (50 << 20));
    }
    assert!(
        gateway
            .tool("shell", json!({"command": "yes", "timeout_secs": 1}))
            .await
            .unwrap_err()
            .ends_with("and was killed]")
    );
}

#[tokio::test]
async fn a_child_has_the_users_environment_less_muazs_own_and_providers_keys() {
    let home =
        allowed().await.with("MINE", "kept").with("CUSTOM_KEY", "custom-value").with("OPENAI_API_KEY", "vendor-value");
    home.profile("type: openai-compatible, api_key: '${CUSTOM_KEY}'");
    let environment = home.gateway().await.shell("env").await.unwrap();
    assert_has(&environment, "MINE=kept");
    ["MUAZ_", "custom-value", "vendor-value"].iter().for_each(|absent| assert_lacks(&environment, absent));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn network_none_reaches_the_shell_and_not_the_model() {
    let home = allowed().await;
    let gateway = home.gateway().await;
    let connect = format!("echo > /dev/tcp/{}", home.model.url.trim_start_matches("http://").replace(':', "/"));
    gateway.shell(&connect).await.unwrap();
    home.config("network: none\ntools: {built_in: {shell: auto}}");
    home.agent("starter", "network: full");
    assert_has(gateway.shell(&connect).await.unwrap_err(), "Permission denied");
}

//! What a container does to a process: PID 1, and a user that the system has never heard of.

use std::os::unix::fs::PermissionsExt;

use rustix::process::{Pid, Signal};

use crate::support::*;

/// The same install, started through `wrapper`.
fn behind(mut home: Home, wrapper: &str) -> Home {
    home.write("wrapper", format!("#!/bin/sh\nexec {wrapper} {} \"$@\"\n", home.program.display()));
    home.program = home.path("wrapper");
    std::fs::set_permissions(&home.program, PermissionsExt::from_mode(0o755)).unwrap();
    home
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn as_pid_1_it_leaves_no_zombies_and_a_stop_ends_streams_and_children() {
    let home = Home::new().await.with("MUAZ_SHUTDOWN_GRACE_SECS", "0");
    home.config("tools: {built_in: {shell: auto}}");
    let home = behind(home, "unshare --map-root-user --pid --mount-proc --kill-child");
    assert_has(home.fails("models remove nothing").await, "nothing");
    let mut gateway = home.gateway().await;
    assert_has(gateway.shell("tr '\\0' ' ' </proc/1/cmdline").await.unwrap(), "muaz gateway");
    // With their supervisor gone, as after the kernel's out-of-memory killer, these fall to PID 1.
    let _ = gateway.shell("sleep 0.1 & echo $! $$ >orphans; kill -9 $PPID").await;
    let left = "for pid in $(cat orphans); do ! [ -e /proc/$pid ] || exit 1; done";
    assert_eq!(home.read("work/orphans").split(' ').count(), 2);
    eventually("the orphans are reaped", async || gateway.shell(left).await.is_ok()).await;

    home.model.script([calls([("shell", json!({"command": "echo >running; sleep 600"}))])]);
    let stream = gateway.send(&gateway.session().await, "go").await;
    eventually("the command runs", async || home.path("work/running").exists()).await;
    let init = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", gateway.pid())).unwrap();
    rustix::process::kill_process(Pid::from_raw(init.trim().parse().unwrap()).unwrap(), Signal::TERM).unwrap();
    assert_eq!(stream.end().await.status(), "interrupted");
    assert_eq!(gateway.exit_code().await, Some(0));
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn a_user_with_no_passwd_entry_and_no_home_needs_one_writable_directory() {
    let home = Home::new().await.without("HOME").without("MUAZ_HOME");
    home.config("tools: {built_in: {shell: auto}}");
    let (home, state) = (behind(home.clone(), "unshare --map-user=1000680000 --map-group=0"), home.text_path("state"));
    assert_has(home.fails("gateway").await, "MUAZ_HOME");
    let homeless = home.with("HOME", "/proc/none").without("MUAZ_GATEWAY_TOKEN");
    assert_has(homeless.fails("gateway --port 0").await, "/proc/none");
    for (variable, user_home) in [("MUAZ_HOME", ""), ("MUAZ_STORE", ""), ("MUAZ_STORE", "/")] {
        let home = home.with(variable, &state).with("HOME", user_home).without("MUAZ_GATEWAY_TOKEN");
        home.secret("KEY", variable).await;
        assert_has(home.read("state/secrets.json"), "KEY");
        assert_eq!(home.json("doctor --offline").await["ok"], true);
        let gateway = home.with("MUAZ_GATEWAY_TOKEN", TOKEN).gateway().await;
        assert_has(gateway.shell("id -u").await.unwrap(), "1000680000\n");
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn on_a_read_only_root_only_its_own_directories_need_be_writable() {
    let home = Home::new().await;
    home.config("tools: {built_in: {shell: auto}}");
    let root = home.root.display();
    let mounts = format!("mount --rbind {root} {root} && cd {root}/work && mount -o remount,bind,ro /");
    home.write("read-only", format!("{mounts} && exec \"$@\"\n"));
    let home = behind(home.clone(), &format!("unshare --map-root-user --mount sh {root}/read-only"));
    home.secret("KEY", "a-value").await;
    let gateway = home.gateway().await;
    assert_has(gateway.shell("mkdir /made").await.unwrap_err(), "Read-only file system");
    assert_eq!(gateway.shell("echo kept > f; cat f").await.unwrap(), "kept\n[exit status 0]");
    assert_has(home.with("MUAZ_HOME", "/muaz-state").fails("config set port 1").await, "/muaz-state");
}

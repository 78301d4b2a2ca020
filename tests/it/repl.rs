//! The REPL, in a real terminal.

use tokio::process::Command;

use crate::support::*;

struct Terminal {
    program: String,
    socket: String,
}

impl Terminal {
    async fn open(home: &Home, arguments: &str) -> Self {
        let terminal =
            Self { program: provided("TEST_TMUX"), socket: home.text_path(&format!("tmux{}", arguments.len())) };
        let line = format!("trap : INT; {} {arguments}; echo \"exit $?\"; read _", home.program.display());
        let mut tmux = Command::new(&terminal.program);
        tmux.env_clear().envs(&home.env).env("LANG", "C.UTF-8").env("SHELL", "/bin/sh").current_dir(home.path("work"));
        assert!(
            tmux.args(["-S", &terminal.socket, "new-session", "-d", "-x", "120", "-y", "100", &line])
                .status()
                .await
                .unwrap()
                .success()
        );
        terminal
    }

    async fn tmux(&self, arguments: &[&str]) -> String {
        String::from_utf8(
            Command::new(&self.program).args(["-S", &self.socket]).args(arguments).output().await.unwrap().stdout,
        )
        .unwrap()
    }

    /// Waits until the screen's last lines show `text`, and then presses keys.
    async fn on(&self, text: &str, keys: &[&str]) -> String {
        let mut screen = String::new();
        let shows = async {
            while !screen
                .trim_end()
                .lines()
                .rev()
                .take(if text.ends_with('>') { 1 } else { 14 })
                .any(|line| line.contains(text))
            {
                tokio::time::sleep(std::time::Duration::from_millis(30)).await;
                screen = self.tmux(&["capture-pane", "-p"]).await;
            }
        };
        assert!(tokio::time::timeout(PATIENCE, shows).await.is_ok(), "no {text:?} in:\n{screen}");
        self.tmux(&[&["send-keys"], keys].concat()).await;
        screen
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = std::process::Command::new(&self.program).args(["-S", &self.socket, "kill-server"]).status();
    }
}

#[tokio::test]
#[ignore = "needs tmux"]
async fn tmux_from_first_run_through_an_approval_a_cancel_and_a_resume() {
    let home = Home::empty().await;
    home.write("work/f", "old\n");
    home.model.script([
        Reply::json(200, json!({"data": [{"id": "listed-model"}]})),
        says("ready"),
        calls([("edit_file", json!({"path": "f", "old": "old", "new": "new"}))]),
        says("It is **changed** \x1b]0;title\x07"),
        delta(json!({"content": "Slowly"})).hang(),
    ]);
    let terminal = Terminal::open(&home, "").await;
    terminal.on("Provider", &["vLLM", "Enter"]).await;
    terminal.on("Address", &[vec!["BSpace"; 30], vec![&*home.model.url, "Enter"]].concat()).await;
    terminal.on("API key", &["Enter"]).await;
    terminal.on("listed-model", &["Enter"]).await;
    terminal.on("Context size", &["Enter"]).await;

    terminal.on("starter>", &[]).await;
    terminal.tmux(&["set-buffer", "change\nit", ";", "paste-buffer", "-p"]).await;
    terminal.on("::: it", &["Enter"]).await;
    assert_has(terminal.on("Run edit_file?", &["Enter"]).await, "-old\n+new");
    terminal.on("It is changed \\u001b]0;title\\u0007", &[]).await;
    assert_eq!((&*home.read("work/f"), &home.model.messages()[0]["content"]), ("new\n", &json!("change\nit")));

    terminal.on("starter>", &["more", "Enter"]).await;
    terminal.on("Slowly", &["C-c"]).await;
    terminal.on("starter>", &["/us", "Tab", "Enter"]).await;
    assert_has(terminal.on("tokens in (0 of them cached)", &[]).await, "Cancelled.");
    terminal.on("starter>", &["C-d"]).await;
    terminal.on("exit 0", &[]).await;
    Terminal::open(&home, "--resume").await.on("You: more", &[]).await;
}

#[tokio::test]
#[ignore = "needs tmux"]
async fn tmux_custom_commands_and_skills() {
    let home = Home::new().await;
    let line = r#"printf '<%s>' "$@"; echo; env | grep ^MUAZ_ | sort | cut -c-24"#;
    home.write(
        "state/plugins/local/commands/show-me.yaml",
        json!({"description": "Shows it", "command": line}).to_string(),
    );
    home.write("state/plugins/theirs/plugin.yaml", "{name: theirs, version: 1}");
    home.write("state/plugins/theirs/commands/touch.yaml", "command: touch touched; echo done-$0");
    let terminal = Terminal::open(&home, "").await;
    terminal.on("starter>", &["/help", "Enter"]).await;
    terminal.on("Shows it", &[]).await;
    terminal.on("starter>", &["/show-", "Tab", "'a b' $(id);x", "Enter"]).await;
    let screen = terminal.on("MUAZ_SESSION_ID=", &[]).await;
    assert_has(&screen, "<a b><$(id);x>\nMUAZ_AGENT_NAME=starter\nMUAZ_MODEL=mock\nMUAZ_SESSION_ID=");
    assert_eq!(screen.matches("MUAZ_").count(), 3);

    terminal.on("starter>", &["/touch", "Enter"]).await;
    terminal.on("Yes, this once", &["Enter"]).await;
    terminal.on("starter>", &["/skills", "Enter"]).await;
    terminal.on("starter has none of them", &[]).await;
    assert!(!home.path("work/touched").exists());
    terminal.on("starter>", &["/touch", "Enter"]).await;
    terminal.on("Yes, this once", &["Down", "Enter"]).await;
    terminal.on("done-touch", &[]).await;

    home.config("tools: {blocked: [shell]}");
    terminal.on("starter>", &["/show-me", "Enter"]).await;
    terminal.on("custom commands are off", &[]).await;
    terminal.on("starter>", &["/skill verify-and-debug", "Enter"]).await;
    terminal.on("## To report", &[]).await;
}

#[tokio::test]
#[ignore = "needs tmux"]
async fn tmux_styling_takes_away_markup_and_nothing_else() {
    let home = Home::new().await;
    let verbatim = [
        "Run rm *.o *.a",
        "2 * 3 * 4 is 2*3*4",
        "src/*.rs and lib/*.rs",
        r"\\host\share\*.txt",
        "~~~sh\n# all of *them*\n~~~",
        "````\n```\n# still *code*\n```\n````",
    ];
    let verbatim = verbatim.join("\n");
    home.model.script([says(&format!("{verbatim}\n* **Bold**, *slanted* and `a*b`\nThe end"))]);
    let terminal = Terminal::open(&home, "").await;
    terminal.on("starter>", &["go", "Enter"]).await;
    assert_has(terminal.on("The end", &[]).await, &format!("{verbatim}\n• Bold, slanted and a*b\n"));
}

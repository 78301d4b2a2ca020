//! Pipelines: what is refused at load, and runs that are killed, wait, fail and race.

use tokio_util::sync::CancellationToken;

use super::*;

const CHAIN: &str = "
steps:
  - {id: a, agent: starter, input: 'first {{ input }}'}
  - {id: b, agent: starter, input: 'second {{ steps.a }}'}
  - {id: c, agent: starter, needs: [a, b]}";

fn pipeline(home: &Home, yaml: &str) {
    home.write("state/plugins/local/pipelines/p.yaml", yaml);
}

/// The first message of each request that the model has had.
fn tasks(home: &Home) -> Value {
    home.model.requests().iter().map(|request| request.body["messages"][1]["content"].clone()).collect()
}

async fn until_asked(home: &Home, times: usize) {
    eventually("the model is asked", async || home.model.requests().len() == times).await;
}

#[tokio::test]
async fn cycles_and_unknown_names_are_refused_at_load() {
    let home = Home::new().await;
    let cases = [
        (
            "{id: a, agent: starter, needs: [b]}, {id: b, agent: starter, input: '{{steps.a}}'}",
            "because of a cycle: a, b",
        ),
        ("{id: a, agent: starter, needs: [z]}", "step `a`: there is no step `z`"),
        ("{id: a, agent: starter, input: '{{ steps.z }}'}", "there is no step `z`"),
        ("{id: a, agent: starter, input: '{{ inptu }}'}", "`{{ inptu }}` is not known"),
        ("{id: a, agent: nobody}", "step `a`: there is no agent `nobody`"),
        ("{id: a, agent: starter}, {id: a, agent: starter}", "another step has this id"),
        ("{id: a, agent: starter, need: []}", "did you mean `needs`?"),
    ];
    for (steps, reason) in cases {
        pipeline(&home, &format!("steps: [{steps}]"));
        assert_has(home.fails("pipelines run p go").await, reason);
    }
    assert_eq!(column(&home.json("pipelines list").await, "name"), json!(["p", "code-review"]));
    assert_has(home.fails("pipelines run code-review").await, "the input is empty");
    assert_eq!(home.json("sessions list").await, json!([]));
}

#[tokio::test]
async fn a_run_killed_after_its_second_step_repeats_neither() {
    let home = Home::new().await;
    pipeline(&home, CHAIN);
    home.model.script([says("A {{ input }}"), says("B"), delta(json!({"content": "C"})).hang(), says("C")]);
    let mut command = home.command(&["pipelines", "run", "p", "go"]);
    let mut run = command.stdin(std::process::Stdio::null()).spawn().unwrap();
    until_asked(&home, 3).await;
    run.kill().await.unwrap();
    // A run goes on as it was defined when it began.
    pipeline(&home, "steps: []");
    let listed = home.json("pipelines runs").await;
    assert_eq!(column(&listed[0]["steps"], "status"), json!(["completed", "completed", "interrupted"]));

    for _ in 0..2 {
        assert_eq!(home.ok("pipelines resume").await, "C\n");
    }
    assert_eq!(tasks(&home), json!(["first go", "second A {{ input }}", "A {{ input }}\n\nB", "A {{ input }}\n\nB"]));
}

#[tokio::test]
async fn steps_run_side_by_side_and_once_though_two_processes_drive_the_run() {
    let home = Home::new().await;
    let gate = CancellationToken::new();
    let held = || delta(json!({"content": "finding"})).wait(&gate).finish("stop");
    home.model.script([held(), held(), says("report")]);
    let (one, other) = (home.gateway().await, home.gateway().await);
    let run = one.ok("POST /api/pipelines/code-review/runs", json!({"input": "diff"})).await;
    let path = format!("/api/pipeline-runs/{}", run["id"].as_str().unwrap());
    until_asked(&home, 2).await;
    assert_eq!(column(&other.get(&path).await["steps"], "status"), json!(["running", "running", "waiting"]));
    assert_eq!(other.ok(&format!("POST {path}/resume"), Value::Null).await["status"], "running");
    gate.cancel();
    let done = other.ok(&format!("POST {path}/resume?wait=true"), Value::Null).await;
    assert_eq!((&done["result"], home.model.requests().len()), (&json!("report"), 3));

    // The slower driver may still hold a step's lease for a moment, to see that the step is done.
    tokio::join!(one.kill(), other.kill());
    let one = home.gateway().await;
    home.model.script([says("an aside")]);
    one.say(&format!("/api/sessions/{}", done["steps"][2]["session"].as_str().unwrap()), "and?").await;
    assert_eq!(one.get(&path).await["result"], "report");

    one.ok(&format!("DELETE {path}"), Value::Null).await;
    assert_eq!(
        (&one.get("/api/sessions").await["items"], &one.get("/api/pipeline-runs").await["items"]),
        (&json!([]), &json!([]))
    );
}

pub async fn a_run_that_waits_goes_on_elsewhere(home: &Home) {
    home.model.script([says("A"), shell("echo x >> once"), says("B"), says("C")]);
    let first = home.gateway().await;
    first.ok("PUT /api/pipelines/p", json!({"yaml": CHAIN})).await;
    let run = first.ok("POST /api/pipelines/p/runs?wait=true", json!({"input": "go"})).await;
    assert_eq!(run["status"], "awaiting_approval");
    first.kill().await;

    let (second, step) = (home.gateway().await, &run["steps"][1]);
    let approval = format!(
        "/api/sessions/{}/approvals/{}",
        step["session"].as_str().unwrap(),
        step["pending_approval"]["id"].as_str().unwrap()
    );
    Events::of(second.request(reqwest::Method::POST, &approval).json(&json!({"decision": "allow"}))).await.end().await;
    eventually("the run ends", async || second.get("/api/pipeline-runs").await["items"][0]["result"] == "C").await;
    assert_eq!((home.model.requests().len(), home.read("work/once")), (4, "x\n".into()));
}

#[tokio::test]
async fn a_run_goes_on_once_its_approval_is_decided() {
    a_run_that_waits_goes_on_elsewhere(&Home::new().await).await;
}

#[tokio::test]
async fn a_script_goes_on_past_a_failure_and_an_approval() {
    let home = Home::new().await;
    pipeline(&home, CHAIN);
    home.model.script([
        says("A"),
        Reply::json(400, json!({"error": {"message": "not today"}})),
        shell("touch made"),
        says("B"),
        says("C"),
    ]);
    let failure = home.fails("pipelines run p go").await;
    assert!(
        failure.contains("step `b`") && failure.contains("not today") && failure.contains("muaz pipelines resume"),
        "{failure}"
    );
    assert_has(home.fails("pipelines resume").await, "--approve");
    assert_eq!(home.json("pipelines resume --approve").await["result"], "C");
    assert!(home.path("work/made").exists());
    assert_eq!(tasks(&home).to_string().matches("first go").count(), 1);
}

#[tokio::test]
async fn a_cancelled_run_begins_no_more_steps() {
    let home = Home::new().await;
    pipeline(&home, CHAIN);
    home.model.script([delta(json!({"content": "A"})).hang()]);
    let (one, other) = (home.gateway().await, home.gateway().await);
    let path = format!(
        "/api/pipeline-runs/{}",
        one.ok("POST /api/pipelines/p/runs", json!({"input": "go"})).await["id"].as_str().unwrap()
    );
    until_asked(&home, 1).await;
    other.ok(&format!("POST {path}/cancel"), Value::Null).await;
    eventually("the run stops", async || one.get(&path).await["status"] == "cancelled").await;
    assert_eq!(column(&one.get(&path).await["steps"], "status"), json!(["cancelled", "waiting", "waiting"]));
}

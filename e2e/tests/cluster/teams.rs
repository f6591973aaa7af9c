//! Three users with their own kubeconfigs, on a hub that they share with another team.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use waystation_e2e::{
    Browser, Output, Process, Reply, assert_mentions, console_address, documented, eventually, merge, output, settings,
    waystation,
};

use crate::cluster::{Namespace, kubectl, run};
use crate::installation::{Installation, one_nats_node, receiver, subscribe};

/// All that is the other team's has this in it.
const MARKER: &str = "zebra";

struct User {
    name: String,
    kubeconfig: PathBuf,
    hub: String,
    folder: TempDir,
}

impl User {
    /// A ServiceAccount. `credentials` makes a kubeconfig's `user` of its token and a folder.
    async fn new(hub: &Installation, team: &Namespace, name: &str, credentials: fn(&str, &TempDir) -> Value) -> Self {
        team.kubectl(&["create", "serviceaccount", name]).await.success();
        let token = team.kubectl(&["create", "token", name]).await.success().stdout;
        let folder = TempDir::new().unwrap();
        let mut config = kubectl(&["config", "view", "--minify", "--flatten", "-o", "json"]).await.success().json();
        config["users"][0]["user"] = credentials(token.trim(), &folder);
        let kubeconfig = folder.path().join("config");
        std::fs::write(&kubeconfig, config.to_string()).unwrap();
        let name = format!("system:serviceaccount:{}:{name}", team.name);
        Self { name, kubeconfig, hub: hub.namespace.name.clone(), folder }
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(waystation());
        command.args(line.split(' ')).args(["-n", &self.hub]).env("KUBECONFIG", &self.kubeconfig);
        command
    }

    /// Runs a command, which must say nothing of the other team.
    async fn run(&self, line: &str) -> Output {
        let said = output(self.command(line)).await;
        assert!(!said.text().contains(MARKER), "{line}: {}", said.text());
        said
    }

    /// Opens the console in a browser.
    async fn browse(&self, browser: &Browser) -> Process {
        let console = Process::spawn("console", self.command("console --no-open"));
        browser.open(&eventually("the address is printed", async || console_address(&console.log())).await).await;
        browser.wait_for(&format!("Signed in as {}", self.name)).await;
        console
    }
}

fn with_token(token: &str, _: &TempDir) -> Value {
    json!({"token": token})
}

fn with_plugin(token: &str, folder: &TempDir) -> Value {
    let version = "client.authentication.k8s.io/v1";
    let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}});
    let plugin = folder.path().join("plugin");
    std::fs::write(&plugin, format!("#!/bin/sh\necho '{credential}'\n")).unwrap();
    std::fs::set_permissions(&plugin, PermissionsExt::from_mode(0o700)).unwrap();
    json!({"exec": {"apiVersion": version, "command": plugin, "interactiveMode": "Never"}})
}

#[tokio::test]
async fn a_team_fixes_its_own_dead_letters_and_nobody_sees_another_teams() {
    let (team, other) = tokio::join!(Namespace::create(), Namespace::create());
    let tenants = [json!({"namespace": "*", "senders": ["*"], "whenFull": "Drop"})];
    let spec = settings(json!({"tenants": tenants, "history": {"bodies": true}, "errorGiveup": 0}))["spec"].clone();
    let values = json!({"watchNamespaces": [team.name, other.name], "settings": spec});
    let hub = Installation::start(merge(one_nats_node(), values)).await;
    let (own, theirs) = tokio::join!(receiver(&team), receiver(&other));
    own.answer(|_| Reply::status(422).body("no such account"));
    theirs.answer(|_| Reply::status(422).body(MARKER));
    subscribe(&team, "billing", json!({"include": [{"cel": "path == '/orders'"}]})).await;
    subscribe(&other, MARKER, json!({"include": [{"cel": format!("path != '/{MARKER}'")}]})).await;
    let sender = hub.sender().await;
    let first = sender.post_to("/orders", &[], "first").await.id();
    let second = sender.post_to("/orders", &[], "second").await.id();
    let private = sender.post_to("/private", &[], MARKER).await.id();
    team.wait_for("destination/billing", "has dead letters", |found| found["status"]["deadLetters"] == 2).await;
    theirs.wait_for(3).await;

    let editor = User::new(&hub, &team, "editor", with_plugin).await;
    let reader = User::new(&hub, &team, "reader", with_token).await;
    let nobody = User::new(&hub, &team, "nobody", with_token).await;
    team.kubectl(&["create", "rolebinding", "editor", "--clusterrole=edit", "--user", &editor.name]).await.success();
    let role = documented("secure.md", "read-billing").replace("team-a", &team.name);
    run("kubectl", &["apply", "-f", "-"], &role).await.success();
    team.kubectl(&["create", "rolebinding", "reader", "--role=read-billing", "--user", &reader.name]).await.success();

    let billing = format!("{}/billing", team.name);
    for user in [&editor, &reader] {
        let status =
            eventually("the right is in force", async || Some(user.run("status").await).filter(Output::succeeded));
        assert_mentions(&status.await.stdout, &[&billing, "no such account"]);
        assert_mentions(&user.run(&format!("messages {billing} --queue dead")).await.stdout, &[&first, &second]);
        assert_mentions(&user.run(&format!("show {billing} {first}")).await.stdout, &["first"]);
        assert_mentions(&user.run(&format!("history {first}")).await.stdout, &["no such account"]);
        assert!(!user.run("history").await.success().stdout.contains(&private));
        assert_mentions(&user.run(&format!("history {private}")).await.failure().stderr, &["has no message"]);
        assert_mentions(
            &user.run(&format!("backup {}/all", user.folder.path().display())).await.failure().stderr,
            &["dispatchsettings/operate"],
        );
    }
    let refused = reader.run(&format!("replay {billing} --all")).await.failure();
    assert_mentions(&refused.stderr, &["create on destinations/replay"]);
    for line in ["status", "history", &format!("messages {billing}"), &format!("purge {billing} --queue all --yes")] {
        assert_mentions(&nobody.run(line).await.failure().stderr, &[&nobody.name, "lacks the right"]);
    }

    let browser = Browser::start().await;
    let pages = ["/".into(), format!("/destination?id={billing}"), "/messages".into(), format!("/message?id={first}")];
    let read_pages = async || {
        let mut all = String::new();
        for page in &pages {
            browser.open(page).await;
            all += &browser.client.source().await.unwrap();
        }
        assert!(!all.contains(MARKER) && !all.contains(&other.name), "{all}");
        all
    };
    let _console = nobody.browse(&browser).await;
    assert!(!read_pages().await.contains("no such account"));
    let _console = reader.browse(&browser).await;
    let seen = read_pages().await;
    assert!(seen.contains("no such account") && !seen.contains("/actions"), "{seen}");
    let _console = editor.browse(&browser).await;
    read_pages().await;

    own.answer_status(200);
    editor.run(&format!("replay {billing} {first}")).await.success();
    browser.open("/").await;
    browser.click("See the dead letters").await;
    browser.click("Replay all").await;
    browser.click("Replay 1 dead letter").await;
    own.wait_for_bodies(["first", "second"]).await;
    browser.open(&format!("/message?id={second}")).await;
    browser.wait_for(&format!("By {}.", editor.name)).await;

    // The tests' own kubeconfig has a client certificate on kind.
    let owner = kubectl(&["auth", "whoami", "-o", "jsonpath={.status.userInfo.username}"]).await.success().stdout;
    hub.cli(&["purge", &format!("{}/{MARKER}", other.name), "--queue", "dead", "--yes"]).await.success();
    assert_mentions(&hub.cli(&["history", &private]).await.stdout, &[&format!("purged, by {owner}")]);
}

#[tokio::test]
async fn whoever_may_only_forward_a_port_is_still_an_owner() {
    let hub = Installation::start(one_nats_node()).await;
    subscribe(&hub.namespace, "billing", json!({})).await;
    let user = User::new(&hub, &hub.namespace, "forwarder", with_token).await;
    let role = documented("operate.md", "waystation-operate");
    run("kubectl", &["apply", "-n", &hub.namespace.name, "-f", "-"], &role).await.success();
    let bind = ["create", "rolebinding", "forwarder", "--role=waystation-operate", "--user", &user.name];
    hub.namespace.kubectl(&bind).await.success();

    eventually("the command works", async || user.run("retry billing").await.succeeded()).await;

    let has_event = |events: &Value| events.to_string().contains("by a forwarded port");
    hub.namespace.wait_for("events", "name the forwarded port", has_event).await;
}

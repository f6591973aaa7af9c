//! What every command has in common: help, completions, exit codes and the plugin name.

use std::process::Command;

use serde_json::json;
use waystation_e2e::{
    Hub, Receiver, cli, free_address, output, output_with_input, settings, to_yaml, tool, waystation,
};

use crate::support::{FAILED, NOT_FOUND, USAGE, assert_exit, assert_mentions, run, to};

const COMMANDS: [&str; 9] = ["status", "messages", "show", "ping", "enable", "retry", "replay", "cancel", "purge"];

#[tokio::test]
async fn every_command_is_listed_and_has_help_with_an_example() {
    assert_mentions(&cli(["--help"]).await.success().stdout, &COMMANDS);
    for command in COMMANDS {
        let help = cli([command, "--help"]).await.success().stdout;
        assert_mentions(&help, &["--admin-url", "--context", "--namespace", "Example"]);
        let (_, examples) = help.split_once("Example").unwrap();
        assert_mentions(examples, &[&format!("waystation {command}")]);
    }
}

#[tokio::test]
async fn completions_name_the_commands_and_work_in_bash() {
    for shell in ["bash", "zsh", "fish"] {
        assert_mentions(&cli(["completions", shell]).await.success().stdout, &COMMANDS);
    }
    assert_exit(&cli(["completions", "no-such-shell"]).await, USAGE);

    let script = cli(["completions", "bash"]).await.stdout
        + "\nCOMP_WORDS=(waystation repl); COMP_CWORD=1; _waystation waystation repl waystation; echo \"${COMPREPLY[@]}\"";
    assert_eq!(output_with_input(Command::new("bash"), script.as_bytes()).await.success().stdout.trim(), "replay");
}

#[tokio::test]
async fn an_unknown_id_lists_the_close_ones_and_bad_usage_has_its_own_exit_code() {
    let receiver = Receiver::start().await;
    let hub = Hub::run(&["billing", "billing-eu", "warehouse"].map(|name| to(name, &receiver, json!({})))).await;
    let id = hub.sender().post("any").await.id();

    let show = format!("show biling {id}");
    let cancel = format!("cancel biling {id}");
    let purge = "purge biling --queue all --yes";
    for line in ["status biling", "messages biling", &show, "retry biling", "replay biling --all", &cancel, purge] {
        let printed = run(&hub, line).await;
        assert_exit(&printed, NOT_FOUND);
        assert_mentions(&printed.stderr, &["biling", "billing"]);
        assert!(!printed.stderr.contains("warehouse") && printed.stdout.is_empty(), "{printed:?}");
    }
    for line in
        ["messages", "messages billing --queue attic", "status -o xml", "replay billing --since soon", "cancel billing"]
    {
        assert_exit(&run(&hub, line).await, USAGE);
    }
}

#[tokio::test]
async fn linked_as_kubectl_waystation_it_is_a_kubectl_plugin() {
    let receiver = Receiver::start().await;
    let hub = Hub::run(&[to("billing", &receiver, json!({}))]).await;
    std::os::unix::fs::symlink(waystation(), hub.folder().join("kubectl-waystation")).unwrap();
    let kubectl = |args: &[&str]| {
        let mut command = Command::new(tool("kubectl"));
        command.env("PATH", hub.folder()).env("KUBECONFIG", "/dev/null");
        command.env("WAYSTATION_ADMIN_URL", hub.operators[0].admin_url()).arg("waystation").args(args);
        output(command)
    };

    assert_eq!(kubectl(&["status", "-o", "json"]).await.json()["destinations"][0]["id"], "billing");
    assert_mentions(
        &kubectl(&["replay", "--help"]).await.success().stdout,
        &["kubectl waystation replay [OPTIONS] <ID> <"],
    );
    assert_exit(&kubectl(&["status", "nobody"]).await, NOT_FOUND);
}

#[tokio::test]
async fn a_binary_on_its_own_says_how_to_get_nats_server() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("hub.yaml"), to_yaml(&[settings(json!({}))])).unwrap();
    // A copy written by this process could not be run while a child of another test still held it open.
    let mut copy = Command::new("cp");
    copy.arg(waystation()).arg(folder.path().join("waystation"));
    output(copy).await.success();

    let mut command = Command::new(folder.path().join("waystation"));
    command.current_dir(folder.path()).env_clear().env("PATH", folder.path()).args(["run", "-f", "hub.yaml"]);
    command.args(["listen", "metrics-listen", "admin-listen"].map(|flag| format!("--{flag}={}", free_address())));
    let printed = output(command).await;

    assert_exit(&printed, FAILED);
    assert_mentions(&printed.stderr.to_lowercase(), &["nats-server", "install", "--nats-url"]);
}

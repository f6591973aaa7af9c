//! Committed files that must agree with the product, or pass a linter.

use std::fs;
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;
use waystation_e2e::{cli, from_yaml, output, repository, tool, waystation};

use crate::helm::{chart, every_option, find, render};

#[tokio::test]
async fn the_chart_passes_lint_with_defaults_and_with_every_option() {
    let folder = TempDir::new().unwrap();
    for values in [json!({}), every_option()] {
        let file = folder.path().join("values.json");
        fs::write(&file, values.to_string()).unwrap();
        let mut command = Command::new(tool("helm"));
        command.args(["lint", "--strict", "--kube-version=1.34.0", "--values"]).arg(file).arg(chart());
        output(command).await.success();
    }
}

#[tokio::test]
async fn the_charts_crds_are_the_binarys_and_outlive_the_release() {
    let rendered = render(json!({})).await;
    // Helm writes the bound 1.0 as 1.
    let printed = from_yaml(&cli(["crds"]).await.success().stdout.replace(".0\n", "\n"));
    assert_eq!(printed.len(), 3);
    for crd in printed {
        let own = find(&rendered, "CustomResourceDefinition", crd["metadata"]["name"].as_str().unwrap());
        assert!(own["spec"] == crd["spec"], "{} has drifted: run scripts/sync-crds.sh", crd["metadata"]["name"]);
        assert_eq!(own["metadata"]["annotations"]["helm.sh/resource-policy"], "keep");
    }
}

#[tokio::test]
async fn the_sync_script_writes_the_committed_crds() {
    let folder = TempDir::new().unwrap();
    let mut command = Command::new(repository().join("scripts/sync-crds.sh"));
    command.env("WAYSTATION_BIN", waystation()).arg(folder.path());
    output(command).await.success();
    for name in ["destinations.yaml", "dispatchsettings.yaml", "logins.yaml"] {
        let committed = fs::read(chart().join("files/crds").join(name)).unwrap();
        assert!(
            fs::read(folder.path().join(name)).unwrap() == committed,
            "{name} has drifted: run scripts/sync-crds.sh"
        );
    }
}

#[tokio::test]
async fn the_chart_names_the_binarys_version() {
    let version = from_yaml(&fs::read_to_string(chart().join("Chart.yaml")).unwrap())[0]["appVersion"].clone();
    assert_eq!(cli(["--version"]).await.success().stdout.split_whitespace().nth(1), version.as_str());
}

#[test]
fn the_image_build_sees_every_crate() {
    let workspace = fs::read_to_string(repository().join("Cargo.toml")).unwrap();
    let ignored = fs::read_to_string(repository().join(".dockerignore")).unwrap();
    let members = workspace.lines().find(|line| line.starts_with("members")).unwrap();
    for member in members.split('"').skip(1).step_by(2) {
        let folder = member.trim_end_matches("/*");
        assert!(ignored.lines().any(|line| line == format!("!{folder}")), "add !{folder} to .dockerignore");
    }
}

#[tokio::test]
async fn the_workflows_pass_actionlint() {
    let mut command = Command::new(tool("actionlint"));
    let workflows = fs::read_dir(repository().join(".github/workflows")).unwrap();
    command.current_dir(repository()).args(workflows.map(|entry| entry.unwrap().path()));
    output(command).await.success();
}

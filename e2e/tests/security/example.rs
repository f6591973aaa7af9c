//! The worked example of the security page, run as it is written.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use standardwebhooks::Webhook;
use waystation_e2e::{Hub, Kubernetes, Receiver, from_yaml, output, repository, tool};

use crate::support::assert_nothing_more_arrives;

/// The example's code blocks: making the Secrets, the manifests, and a trial request.
fn blocks() -> [String; 3] {
    let page = std::fs::read_to_string(repository().join("docs/secure.md")).expect("the page");
    let section = page.split("\n## ").find(|section| section.starts_with("Example")).expect("the example");
    let code = section.split("```").skip(1).step_by(2).filter_map(|block| Some(block.split_once('\n')?.1.to_owned()));
    code.collect::<Vec<_>>().try_into().expect("three code blocks")
}

#[tokio::test]
async fn github_webhooks_fan_out_to_two_services_as_the_security_page_says() {
    let [make_secrets, manifests, trial] = blocks();
    let kubernetes = Kubernetes::shared().await;
    let namespace = kubernetes.namespace().await;
    let shell = |script: &str| {
        let mut command = Command::new("sh");
        command.env("KUBECONFIG", kubernetes.kubeconfig()).env("KUBECTL", tool("kubectl")).env("no_proxy", "*");
        command.arg("-ec").arg(format!("kubectl() {{ \"$KUBECTL\" -n {namespace} \"$@\" >&2; }}\n{script}"));
        command
    };
    let github_secret = output(shell(&(make_secrets + "printf %s \"$GITHUB_SECRET\""))).await.success().stdout;
    let builds = Receiver::start().await;
    let archive = Receiver::start().await;
    let mut manifests = from_yaml(&manifests);
    for manifest in manifests.iter_mut().filter(|manifest| manifest["kind"] == "Destination") {
        let receiver = if manifest["metadata"]["name"] == "builds" { &builds } else { &archive };
        manifest["spec"]["url"] = json!(receiver.url());
    }
    let hub = Hub::builder().kubernetes(&kubernetes, &namespace).start(&manifests).await;
    let post = async |script: &str| {
        let mut command = shell(script);
        command.env("HUB", format!("http://{}", hub.sender().address())).env("GITHUB_SECRET", &github_secret);
        output(command).await.success().json()
    };

    assert_eq!(post(&trial).await["destinations"], 2);
    assert_eq!(post(&trial).await["duplicate"], true);
    assert_eq!(post(&trial.replace("-d \"$body\"", "-d other")).await["status"], 401);
    assert_eq!(post(&trial.replace("push", "issues").replace("Delivery: 1", "Delivery: 2")).await["destinations"], 1);

    let stored = async |name: &str, key: &str| {
        let secret = kubernetes.get(&namespace, &format!("secret/{name}")).await;
        String::from_utf8(BASE64_STANDARD.decode(secret["data"][key].as_str().unwrap()).unwrap()).unwrap()
    };
    let bearer = format!("Bearer {}", stored("builds", "token").await);
    assert_eq!(builds.wait_for(1).await[0].header_values("authorization"), [bearer]);
    for request in archive.wait_for(2).await {
        Webhook::new(&stored("archive", "key").await).unwrap().verify(&request.body, &request.headers).unwrap();
    }
    assert_nothing_more_arrives(&builds).await;
}

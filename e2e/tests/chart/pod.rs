//! Runs a container of the installed chart as a local process, with what a kubelet would give it.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use tempfile::TempDir;
use waystation_e2e::{Process, eventually, free_address, http_client, waystation};

use crate::helm::{Release, items};

const MOUNT: &str = "/etc/waystation";

pub struct Pod {
    spec: Value,
    folder: TempDir,
}

/// A started service.
pub struct Running {
    pub process: Process,
    pub ingest_address: SocketAddr,
    /// Where an operator serves the admin API on loopback.
    pub admin_address: SocketAddr,
    /// Where it serves those who sign in.
    pub sign_in_address: SocketAddr,
    _pod: Pod,
}

impl Pod {
    pub async fn of(release: &Release, workload: &Value) -> Self {
        let pod = Self { spec: workload["spec"]["template"]["spec"].clone(), folder: TempDir::new().unwrap() };
        for source in items(&pod.spec["volumes"][0]["projected"]["sources"]) {
            let name = &source["secret"]["name"];
            let item = &source["secret"]["items"][0];
            let path = pod.folder.path().join(text(&item["path"]));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, secret_entry(release, text(name), text(&item["key"])).await).unwrap();
        }
        pod
    }

    /// The command that runs the first of the pod's `containers` or `initContainers` under its service account.
    pub async fn command(&self, release: &Release, list: &str) -> Command {
        let container = &self.spec[list][0];
        let local = |value: &Value| text(value).replace(MOUNT, self.folder.path().to_str().unwrap());
        let mut command = Command::new(waystation());
        command.env_clear().args(items(&container["args"]).iter().map(local));
        for variable in items(&container["env"]) {
            let secret = &variable["valueFrom"]["secretKeyRef"];
            let value = match &variable["value"] {
                Value::Null if secret.is_null() => format!("{}-0", text(&container["name"])),
                Value::Null => {
                    String::from_utf8(secret_entry(release, text(&secret["name"]), text(&secret["key"])).await).unwrap()
                }
                value => local(value),
            };
            command.env(text(&variable["name"]), value);
        }
        if self.spec["automountServiceAccountToken"] != false {
            let Release { kubernetes, namespace, .. } = release;
            let account = text(&self.spec["serviceAccountName"]);
            let token = kubernetes.kubectl(&["create", "token", account, "-n", namespace]).await.success().stdout;
            command.env(
                "KUBECONFIG",
                kubernetes.kubeconfig_for(&format!("{namespace}-{account}"), token.trim(), namespace),
            );
        }
        command
    }

    /// Starts a Deployment's service on loopback ports, and waits for its readiness probe.
    pub async fn start(release: &Release, component: &str) -> Running {
        let pod = Self::of(release, &release.get(&format!("deployment/waystation-{component}")).await).await;
        let [ingest_address, metrics_address, admin_address, sign_in_address] = [(); 4].map(|()| free_address());
        let mut command = pod.command(release, "containers").await;
        command.env("WAYSTATION_LISTEN", ingest_address.to_string());
        command.env("WAYSTATION_METRICS_LISTEN", metrics_address.to_string());
        command.env("WAYSTATION_ADMIN_LISTEN", admin_address.to_string());
        command.env("WAYSTATION_SIGN_IN_LISTEN", sign_in_address.to_string());
        let mut process = Process::spawn(component, command);

        let probe = text(&pod.spec["containers"][0]["readinessProbe"]["httpGet"]["path"]);
        let client = http_client();
        let url = format!("http://{metrics_address}{probe}");
        eventually(&format!("{component} is ready"), async || {
            assert!(process.is_running(), "{component} has exited");
            client.get(&url).send().await?.error_for_status()
        })
        .await;
        Running { process, ingest_address, admin_address, sign_in_address, _pod: pod }
    }
}

/// Waits until a Secret has this entry, as a pod would, and returns the entry's value.
pub async fn secret_entry(release: &Release, name: &str, key: &str) -> Vec<u8> {
    let exists = |secret: &Value| secret["data"][key].is_string();
    let secret = release.kubernetes.wait_for(&release.namespace, &format!("secret/{name}"), "exists", exists).await;
    BASE64_STANDARD.decode(text(&secret["data"][key])).unwrap()
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

//! A hub that two teams share, under the chart's accounts and policies. All that is team B's has [`MARKER`] in it.

use http::Method;
use serde_json::{Value, json};
use waystation_e2e::{Answer, Kubernetes, Nats, Receiver, Reply, Sender, eventually, merge, settings, tenant};

use crate::helm::Release;
use crate::pod::{Pod, Running};

pub const MARKER: &str = "zebra";

pub struct SharedHub {
    pub release: Release,
    /// Team A's namespace. It has the Destinations `billing` and `crm`.
    pub a: String,
    /// Team B's. Its Destination is named after the marker.
    pub b: String,
    pub operator: Running,
    pub ingest: Running,
    pub dispatcher: Running,
    _others: (Nats, [Receiver; 2]),
}

/// A ServiceAccount, and its token for the hub.
pub struct Account {
    pub name: String,
    pub token: String,
    admin: Sender,
}

impl SharedHub {
    pub async fn start(release: Release) -> Self {
        let kubernetes = &release.kubernetes;
        let (nats, a, b) = tokio::join!(Nats::start(), kubernetes.namespace(), kubernetes.namespace());
        let receiver = Receiver::answering(|_| Reply::status(422).body("no such account")).await;
        let theirs = Receiver::answering(|_| Reply::status(422).body(format!("a {MARKER} says no"))).await;
        let senders = json!([
            {"name": "shop", "scheme": "None", "path": "/shop"},
            {"name": MARKER, "scheme": "None", "path": "/private"},
        ]);
        let tenants = [tenant(&a, json!({"senders": ["shop"]})), tenant(&b, json!({}))];
        let history = json!({"bodies": true, "fields": {"note": {"json": "/note"}}});
        let spec = json!({"ingest": {"senders": senders}, "tenants": tenants, "history": history, "errorGiveup": 0});
        let values = json!({
            "nats": {"enabled": false, "streamReplicas": 1, "external": {"url": nats.url()}},
            "watchNamespaces": [a, b],
            "settings": settings(spec)["spec"],
        });
        release.apply(values).await.success();
        let on = |rule: String| json!({"include": [{"cel": rule}]});
        let own = ["billing", "crm"].map(|name| receiver.destination(name, on(format!("body.to.contains('{name}')"))));
        kubernetes.apply(&a, &own).await.success();
        let rule = format!("body.to.contains('other') || path == '/{MARKER}'");
        let marked =
            merge(theirs.destination(MARKER, on(rule)), json!({"spec": {"url": format!("{}/{MARKER}", theirs.url())}}));
        kubernetes.apply(&b, &[marked]).await.success();

        let operator = Pod::start(&release, "operator").await;
        let (ingest, dispatcher) = tokio::join!(Pod::start(&release, "ingest"), Pod::start(&release, "dispatcher"));
        for (namespace, name) in [(&a, "billing"), (&a, "crm"), (&b, MARKER)] {
            kubernetes.wait_for(namespace, &format!("destination/{name}"), "is ready", Kubernetes::is_ready).await;
        }
        Self { release, a, b, operator, ingest, dispatcher, _others: (nats, [receiver, theirs]) }
    }

    /// The id of one of team A's destinations.
    pub fn id(&self, name: &str) -> String {
        format!("{}/{name}", self.a)
    }

    /// Posts a message that both teams are offered, and returns its id. `to` has `billing`, `crm` or `other` in it.
    pub async fn post(&self, headers: &[(&str, &str)], to: &str, note: &str) -> String {
        let body = json!({"to": to, "note": note}).to_string();
        Sender::new(self.ingest.ingest_address).post_to("/shop", headers, body).await.id()
    }

    /// Calls the admin API as a port-forward would.
    pub async fn as_owner(&self, method: Method, target: &str, body: &Value) -> Value {
        let headers = [("waystation-admin", "1"), ("content-type", "application/json")];
        let admin = Sender::new(self.operator.admin_address);
        admin.request(method, target, &headers, body.to_string()).await.unwrap().json()
    }

    /// Waits until the hub has so many dead letters in all.
    pub async fn wait_for_dead_letters(&self, count: u64) {
        eventually("the messages are dead letters", async || {
            let status = self.as_owner(Method::GET, "/v1/status", &Value::Null).await;
            let destinations = status["destinations"].as_array().unwrap().iter();
            destinations.filter_map(|destination| destination["deadLetters"].as_u64()).sum::<u64>() == count
        })
        .await;
    }

    /// Makes an account in team A's namespace, which has no right yet.
    pub async fn account(&self, name: &str) -> Account {
        let kubernetes = &self.release.kubernetes;
        kubernetes.kubectl(&["create", "serviceaccount", name, "-n", &self.a]).await.success();
        let token = kubernetes.kubectl(&["create", "token", name, "-n", &self.a, "--audience=waystation"]).await;
        Account {
            name: format!("system:serviceaccount:{}:{name}", self.a),
            token: token.success().stdout.trim().into(),
            admin: Sender::new(self.operator.sign_in_address),
        }
    }

    /// Makes an account that has one rule of the group `waystation.dev` in a namespace.
    pub async fn account_with(&self, name: &str, namespace: &str, rule: Value) -> Account {
        let account = self.account(name).await;
        let rule = merge(json!({"apiGroups": ["waystation.dev"]}), rule);
        let role = rbac("Role", name, json!({"rules": [rule]}));
        self.release.kubernetes.apply(namespace, &[role, binding(name, "Role", name, &account)]).await.success();
        self.wait_for_right(&account, namespace, &rule).await;
        account
    }

    /// Makes an account that has what the chart adds to `edit`, in team A's namespace.
    pub async fn editor(&self, name: &str) -> Account {
        let account = self.account(name).await;
        let bindings = ["view", "edit"].map(|role| {
            let chart_role = format!("waystation:{}:waystation:{role}", self.release.namespace);
            binding(&format!("{name}-{role}"), "ClusterRole", &chart_role, &account)
        });
        self.release.kubernetes.apply(&self.a, &bindings).await.success();
        for verb in ["get", "create"] {
            self.wait_for_right(&account, &self.a, &json!({"verbs": [verb], "resources": ["destinations"]})).await;
        }
        account
    }

    /// Waits until the API server grants the first right in a rule. It takes up a role or a binding a moment after it
    /// has stored it, and the hub would remember a refusal for seconds.
    async fn wait_for_right(&self, account: &Account, namespace: &str, rule: &Value) {
        let verb = rule["verbs"][0].as_str().unwrap();
        let resource = rule["resources"][0].as_str().unwrap();
        let (kind, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let object = rule["resourceNames"][0].as_str().map_or_else(|| kind.to_owned(), |name| format!("{kind}/{name}"));
        let subresource = format!("--subresource={subresource}");
        let args = ["auth", "can-i", verb, &object, &subresource, "-n", namespace, "--as", &account.name];
        eventually(&format!("{} may {verb} {resource}", account.name), async || {
            let answer = self.release.kubernetes.kubectl(&args).await;
            if answer.succeeded() { Ok(()) } else { Err(answer.text()) }
        })
        .await;
    }
}

fn rbac(kind: &str, name: &str, rest: Value) -> Value {
    merge(json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": name}}), rest)
}

fn binding(name: &str, kind: &str, role: &str, account: &Account) -> Value {
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": role});
    rbac("RoleBinding", name, json!({"roleRef": role, "subjects": [{"kind": "User", "name": account.name}]}))
}

/// The path of one of a destination's routes.
pub fn at(id: &str, route: &str) -> String {
    format!("/v1/destinations/{}{route}", id.replace('/', "%2F"))
}

impl Account {
    pub async fn call(&self, method: Method, target: &str, body: &Value) -> Answer {
        let bearer = format!("Bearer {}", self.token);
        let headers = [("authorization", bearer.as_str()), ("content-type", "application/json")];
        self.admin.request(method, target, &headers, body.to_string()).await.unwrap()
    }

    pub async fn get(&self, target: &str) -> Answer {
        self.call(Method::GET, target, &Value::Null).await
    }

    pub async fn post(&self, target: &str, body: Value) -> Answer {
        self.call(Method::POST, target, &body).await
    }
}

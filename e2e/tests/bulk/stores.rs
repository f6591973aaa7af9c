//! The recipes for ClickHouse and Elasticsearch, against a real ClickHouse and a real OpenSearch.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::Command;

use http::Method;
use serde_json::{Value, json};
use tempfile::TempDir;
use waystation_e2e::{PATIENCE, Process, Sender, assert_mentions, eventually_within, free_address, tool};

use crate::support::{dead_letters, post_lines, run_recipe};

const NOBODY: u32 = 65_534;

/// A server on loopback, with its data in a folder of its own.
struct Store {
    client: Sender,
    _process: Process,
    _folder: TempDir,
}

impl Store {
    async fn start(name: &str, mut command: Command, folder: TempDir, client: Sender) -> Self {
        // OpenSearch does not run as root.
        if fs::metadata(folder.path()).unwrap().uid() == 0 {
            fs::set_permissions(folder.path(), PermissionsExt::from_mode(0o777)).unwrap();
            command.uid(NOBODY).gid(NOBODY);
        }
        command.current_dir(folder.path());
        let mut process = Process::spawn(name, command);
        eventually_within(PATIENCE * 3, "the store answers", async || {
            assert!(process.is_running(), "{}", process.log());
            client.request(Method::GET, "/", &[], "").await.is_ok_and(|answer| answer.status == 200)
        })
        .await;
        Self { client, _process: process, _folder: folder }
    }

    async fn clickhouse() -> Self {
        let (folder, address) = (TempDir::new().unwrap(), free_address());
        let config = format!(
            "<yandex><logger><level>warning</level><console>1</console></logger>
               <listen_host>{}</listen_host><http_port>{}</http_port>
               <path>./data/</path><mark_cache_size>5368709120</mark_cache_size><timezone>UTC</timezone>
               <users_config>config.xml</users_config>
               <profiles><default/></profiles><quotas><default/></quotas>
               <users><default><password/><networks><ip>127.0.0.0/8</ip></networks>
                 <profile>default</profile><quota>default</quota></default></users>
             </yandex>",
            address.ip(),
            address.port()
        );
        fs::write(folder.path().join("config.xml"), config).unwrap();
        let mut command = Command::new(tool("clickhouse-server"));
        command.arg("--config-file=config.xml");
        Self::start("clickhouse", command, folder, Sender::new(address)).await
    }

    async fn opensearch() -> Self {
        let (folder, address, transport) = (TempDir::new().unwrap(), free_address(), free_address());
        let path = folder.path();
        let config = json!({
            "discovery.type": "single-node",
            "network.host": address.ip(),
            "http.port": address.port(),
            "transport.port": transport.port(),
            "path": {"data": path.join("data"), "logs": path.join("logs")},
            "cluster.routing.allocation.disk.threshold_enabled": false,
        });
        fs::write(path.join("opensearch.yml"), serde_yaml::to_string(&config).unwrap()).unwrap();
        let options = "-Xmx512m\n-XX:TieredStopAtLevel=1\n-XX:+UseSerialGC\n18-:-Djava.security.manager=allow\n";
        fs::write(path.join("jvm.options"), format!("{options}-Djava.io.tmpdir={}\n", path.display())).unwrap();
        let logging =
            "appender.a.type=Console\nappender.a.name=a\nrootLogger.level=warn\nrootLogger.appenderRef.a.ref=a";
        fs::write(path.join("log4j2.properties"), logging).unwrap();
        let mut command = Command::new(tool("opensearch"));
        command.env("OPENSEARCH_PATH_CONF", path).env("OPENSEARCH_TMPDIR", path);
        Self::start("opensearch", command, folder, Sender::new(address)).await
    }

    fn origin(&self) -> String {
        format!("http://{}", self.client.address())
    }

    async fn call(&self, method: Method, target: &str, body: impl ToString) -> String {
        let headers = [("content-type", "application/json")];
        let answer = self.client.request(method, target, &headers, body.to_string()).await.unwrap();
        let text = String::from_utf8_lossy(&answer.body).trim().to_owned();
        assert_eq!(answer.status, 200, "{text}");
        text
    }
}

/// Events with the numbers from 0, of which one has a text for its number.
fn events_with_a_bad_one(count: u64) -> impl Iterator<Item = Value> {
    (0..count).map(|n| if n == 77 { json!({"n": "seventy-seven"}) } else { json!({"n": n}) })
}

#[tokio::test]
async fn clickhouse_gets_few_inserts_and_every_row_but_the_bad_one() {
    let store = Store::clickhouse().await;
    let query = async |sql: &str| store.call(Method::POST, "/", sql).await;
    query("CREATE TABLE events (n UInt64) ENGINE = MergeTree ORDER BY n").await;
    let hub =
        run_recipe("clickhouse", "http://clickhouse.example:8123", &store.origin(), json!({"errorGiveup": 0})).await;

    post_lines(&hub, events_with_a_bad_one(200)).await;

    hub.wait_for_metric("delivery_attempts_total", &[("result", "success")], 199).await;
    hub.wait_for_queues("clickhouse", [0, 0, 1]).await;
    assert_eq!(query("SELECT count(), uniqExact(n), sum(n) FROM events").await, "199\t199\t19823");
    assert_mentions(&dead_letters(&hub, "clickhouse").await, &["seventy-seven"]);
    let inserts = hub.metrics().await.count("delivery_batches_total", &[]);
    assert!(inserts <= 20, "{inserts}");
}

#[tokio::test]
async fn opensearch_judges_each_item_and_takes_a_repeat_once() {
    let store = Store::opensearch().await;
    store.call(Method::PUT, "/events", json!({"mappings": {"properties": {"n": {"type": "long"}}}})).await;
    let history = json!({"history": {"size": "64Mi", "bodies": true}});
    let hub = run_recipe("elasticsearch", "http://elasticsearch.example:9200", &store.origin(), history).await;
    let count = async || {
        store.call(Method::POST, "/events/_refresh", "").await;
        serde_json::from_str::<Value>(&store.call(Method::GET, "/events/_count", "").await).unwrap()["count"].clone()
    };

    // The answer to 500 items is larger than what is read of any other.
    let first = post_lines(&hub, events_with_a_bad_one(500)).await["id"].clone();

    hub.wait_for_metric("delivery_attempts_total", &[("result", "success")], 499).await;
    hub.wait_for_queues("elasticsearch", [0, 0, 1]).await;
    assert_mentions(&dead_letters(&hub, "elasticsearch").await, &["failed to parse field [n]"]);
    assert_eq!(count().await, 499);
    assert_eq!(hub.metrics().await.count("delivery_batches_total", &[("result", "error")]), 0);

    hub.cli(&["resend", "elasticsearch", first.as_str().unwrap()]).await.success();
    hub.wait_for_metric("delivery_attempts_total", &[("result", "success")], 500).await;
    assert_eq!(count().await, 499);
}

# Run with `promtool test rules charts/waystation/tests/alerts.yaml`.
rule_files: [../files/alerts.yaml]
tests:
  - name: an offline destination alerts across a change of owner, and a blip does not
    interval: 1m
    input_series:
      - {series: 'waystation_destination_online{namespace="hub", pod="a", destination="Billing EU"}', values: 1 0 0 0 stale}
      - {series: 'waystation_destination_online{namespace="hub", pod="b", destination="Billing EU"}', values: _x4 0x5 1x5}
      - {series: 'waystation_destination_online{namespace="hub", pod="a", destination="blip"}', values: 1x4 0 0 1x9}
    alert_rule_test:
      - {alertname: WaystationDestinationOffline, eval_time: 5m}
      - alertname: WaystationDestinationOffline
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hub, destination: Billing EU}
            exp_annotations: {summary: "Billing EU is offline, and its messages are queueing."}
      - {alertname: WaystationDestinationOffline, eval_time: 10m}

  - name: an alert goes to the destination's team under two operators and under none, and fires if it has no team
    interval: 1m
    input_series:
      - {series: 'waystation_destination_info{namespace="hub", pod="a", destination="team-a/x", destination_namespace="team-a"}', values: 1x7 stale}
      - {series: 'waystation_destination_info{namespace="hub", pod="b", destination="team-a/x", destination_namespace="team-a"}', values: _x5 1 1 1 stale}
      - {series: 'waystation_destination_online{namespace="hub", destination="team-a/x"}', values: 0x30}
      - {series: 'waystation_dropped_messages_total{namespace="hub", destination="team-a/x", reason="queue_full"}', values: 0 0 3x9}
      - {series: 'waystation_dropped_messages_total{namespace="hub", destination="_deleted", reason="stream_lost"}', values: 0 0 3x9}
    alert_rule_test:
      - alertname: WaystationDestinationOffline
        eval_time: 6m
        exp_alerts: &offline
          - exp_labels: {severity: warning, namespace: hub, destination: team-a/x, destination_namespace: team-a}
            exp_annotations: {summary: "team-a/x is offline, and its messages are queueing."}
      - {alertname: WaystationDestinationOffline, eval_time: 25m, exp_alerts: *offline}
      - alertname: WaystationMessagesDropped
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hub, destination: team-a/x, destination_namespace: team-a, reason: queue_full}
            exp_annotations: {summary: Messages for team-a/x were dropped (queue_full).}
          - exp_labels: {severity: warning, namespace: hub, destination: _deleted, reason: stream_lost}
            exp_annotations: {summary: Messages for _deleted were dropped (stream_lost).}

  - name: an old message alerts in the queue, and not where waiting is the plan
    interval: 1m
    input_series:
      - {series: 'waystation_queue_oldest_age_seconds{namespace="hub", destination="slow", queue="queue"}', values: 0+60x25 0}
      - {series: 'waystation_queue_oldest_age_seconds{namespace="hub", destination="other", queue="retry"}', values: 9000x30}
      - {series: 'waystation_queue_oldest_age_seconds{namespace="hub", destination="other", queue="dead"}', values: 9000x30}
    alert_rule_test:
      - {alertname: WaystationBacklogOld, eval_time: 20m}
      - alertname: WaystationBacklogOld
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hub, destination: slow}
            exp_annotations: {summary: A message for slow has waited 21m 0s.}
      - {alertname: WaystationBacklogOld, eval_time: 26m}

  - name: a nearly full queue alerts once under two operators, and one with no capacity does not
    interval: 1m
    input_series:
      - {series: 'waystation_queue_bytes{namespace="hub", pod="a", destination="big", queue="retry"}', values: 700 900x4 100}
      - {series: 'waystation_queue_bytes{namespace="hub", pod="b", destination="big", queue="retry"}', values: 700 900x4 100}
      - {series: 'waystation_queue_capacity_bytes{namespace="hub", pod="a", destination="big", queue="retry"}', values: 1000x9}
      - {series: 'waystation_queue_capacity_bytes{namespace="hub", pod="b", destination="big", queue="retry"}', values: 1000x9}
      - {series: 'waystation_queue_bytes{namespace="hub", pod="a", destination="lossy", queue="dead"}', values: 5x9}
      - {series: 'waystation_queue_capacity_bytes{namespace="hub", pod="a", destination="lossy", queue="dead"}', values: 0x9}
    alert_rule_test:
      - {alertname: WaystationQueueNearlyFull, eval_time: 2m}
      - alertname: WaystationQueueNearlyFull
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: hub, destination: big, queue: retry}
            exp_annotations: {summary: big (retry) is 90% full.}
      - {alertname: WaystationQueueNearlyFull, eval_time: 6m}

  - name: a pool that is nearly all reserved alerts, and one with a lone backlog does not
    interval: 1m
    input_series:
      - {series: 'waystation_storage_pool_bytes{namespace="hub"}', values: 1000x20}
      - {series: 'waystation_storage_pool_used_bytes{namespace="hub"}', values: 700x9 900x10}
    alert_rule_test:
      - {alertname: WaystationPoolNearlyFull, eval_time: 9m}
      - alertname: WaystationPoolNearlyFull
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hub}
            exp_annotations: {summary: "90% of the pool is reserved, so queues have little room to grow."}

  - name: steady growth alerts before the queue is full, and slow growth or one step does not
    interval: 1m
    input_series:
      - {series: 'waystation_queue_bytes{namespace="hub", destination="growing", queue="queue"}', values: 200+5x60}
      - {series: 'waystation_queue_bytes{namespace="hub", destination="creeping", queue="queue"}', values: 300+1x60}
      - {series: 'waystation_queue_bytes{namespace="hub", destination="step", queue="queue"}', values: 0x10 500x50}
      - {series: 'waystation_queue_capacity_bytes{namespace="hub", destination="growing", queue="queue"}', values: 1000x60}
      - {series: 'waystation_queue_capacity_bytes{namespace="hub", destination="creeping", queue="queue"}', values: 1000x60}
      - {series: 'waystation_queue_capacity_bytes{namespace="hub", destination="step", queue="queue"}', values: 1000x60}
    alert_rule_test:
      - {alertname: WaystationQueueFillingUp, eval_time: 10m}
      - alertname: WaystationQueueFillingUp
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hub, destination: growing, queue: queue}
            exp_annotations: {summary: At this rate growing (queue) is full within four hours.}

  - name: the first refusal for a full queue alerts, and the alert ends
    interval: 1m
    input_series:
      - {series: 'waystation_ingest_queue_full_total{namespace="hub", pod="a", destination="full"}', values: _x20 1x30}
      - {series: 'waystation_ingest_queue_full_total{namespace="hub", pod="a", destination="roomy"}', values: _x20 0x30}
    alert_rule_test:
      - {alertname: WaystationQueueFull, eval_time: 19m}
      - alertname: WaystationQueueFull
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: hub, destination: full}
            exp_annotations: {summary: "The queue of full is full, so ingest refuses the messages that match it."}
      - {alertname: WaystationQueueFull, eval_time: 31m}

  - name: dead letters alert until they are replayed or purged
    interval: 1m
    input_series:
      - {series: 'waystation_queue_messages{namespace="hub", destination="picky", queue="dead"}', values: 0 2x60 0}
      - {series: 'waystation_queue_messages{namespace="hub", destination="picky", queue="retry"}', values: 7x70}
    alert_rule_test:
      - {alertname: WaystationDeadLetters, eval_time: 0m}
      - alertname: WaystationDeadLetters
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hub, destination: picky}
            exp_annotations: {summary: "Dead letters for picky: 2."}
      - {alertname: WaystationDeadLetters, eval_time: 62m}

  - name: a key that stays blocked alerts
    interval: 1m
    input_series:
      - {series: 'waystation_blocked_keys{namespace="hub", destination="ledger"}', values: 0 3x20 0}
    alert_rule_test:
      - {alertname: WaystationKeyBlocked, eval_time: 15m}
      - alertname: WaystationKeyBlocked
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hub, destination: ledger}
            exp_annotations: {summary: "Keys of ledger that wait behind a rejected message: 3."}
      - {alertname: WaystationKeyBlocked, eval_time: 22m}

  - name: a drop alerts whether it creates its series or adds to it, even if the pod then goes
    interval: 1m
    input_series:
      - {series: 'waystation_dropped_messages_total{namespace="hub", pod="a", destination="new", reason="stream_lost"}', values: _x30 1 stale}
      - {series: 'waystation_dropped_messages_total{namespace="hub", pod="a", destination="old", reason="queue_full"}', values: 4x29 5x30}
    alert_rule_test:
      - {alertname: WaystationMessagesDropped, eval_time: 29m}
      - alertname: WaystationMessagesDropped
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hub, destination: new, reason: stream_lost}
            exp_annotations: {summary: Messages for new were dropped (stream_lost).}
          - exp_labels: {severity: warning, namespace: hub, destination: old, reason: queue_full}
            exp_annotations: {summary: Messages for old were dropped (queue_full).}
      - {alertname: WaystationMessagesDropped, eval_time: 45m}

  - name: a purge, a restart and a gap in scraping are not drops
    interval: 1m
    input_series:
      - {series: 'waystation_dropped_messages_total{namespace="hub", destination="a", reason="purged"}', values: 0+9x50}
      - {series: 'waystation_dropped_messages_total{namespace="hub", destination="b", reason="queue_full"}', values: 4x35 0x15}
      - {series: 'waystation_dropped_messages_total{namespace="hub", destination="c", reason="queue_full"}', values: 4x15 stale _x20 4x15}
    alert_rule_test:
      - {alertname: WaystationMessagesDropped, eval_time: 40m}

  - name: messages that stay held alert
    interval: 1m
    input_series:
      - {series: 'waystation_queue_messages{namespace="hub", destination="_endpoint", queue="endpoint"}', values: 0 40x20 0}
    alert_rule_test:
      - {alertname: WaystationMessagesHeld, eval_time: 15m}
      - alertname: WaystationMessagesHeld
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hub}
            exp_annotations: {summary: "Messages held in the endpoint queue: 40."}
      - {alertname: WaystationMessagesHeld, eval_time: 22m}

  - name: lasting 503s alert, and one burst or a sender's own mistakes do not
    interval: 1m
    input_series:
      - {series: 'waystation_ingest_messages_total{namespace="hub", pod="a", result="unavailable"}', values: 0+10x10 100x10}
      - {series: 'waystation_ingest_messages_total{namespace="hub", pod="a", result="overloaded"}', values: 0 0 50x20}
      - {series: 'waystation_ingest_messages_total{namespace="hub", pod="a", result="too_large"}', values: 0+10x20}
    alert_rule_test:
      - {alertname: WaystationIngestRefusing, eval_time: 6m}
      - alertname: WaystationIngestRefusing
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: hub, result: unavailable}
            exp_annotations: {summary: Ingest is answering 503 (unavailable).}
      - {alertname: WaystationIngestRefusing, eval_time: 16m}

  - name: each missing part of the hub has its own alert
    interval: 1m
    input_series:
      - {series: 'waystation_pods{namespace="hub", role="dispatcher"}', values: 2 0x4 2x10 stale}
      - {series: 'waystation_pods{namespace="hub", role="ingest"}', values: 2x9 0x6 stale}
    alert_rule_test:
      - {alertname: WaystationNoDispatcher, eval_time: 2m}
      - alertname: WaystationNoDispatcher
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: hub}
            exp_annotations: {summary: "No dispatcher is running, so nothing is delivered."}
      - {alertname: WaystationNoIngest, eval_time: 3m}
      - {alertname: WaystationNoDispatcher, eval_time: 13m}
      - alertname: WaystationNoIngest
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: hub}
            exp_annotations: {summary: "No ingest pod is running, so nothing is accepted."}
      - {alertname: WaystationNotReporting, eval_time: 20m}
      - alertname: WaystationNotReporting
        eval_time: 23m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No operator reports on the hub, so the alerts on queues and pods cannot fire."}

  - name: an outage of NATS alerts for the hub, and one bad Destination only for itself
    interval: 1m
    input_series:
      - {series: 'waystation_reconciles_total{namespace="down", kind="DispatchSettings", result="error"}', values: 0+60x20}
      - {series: 'waystation_reconciles_total{namespace="down", kind="DispatchSettings", result="success"}', values: 9x20}
      - {series: 'waystation_reconciles_total{namespace="down", kind="Destination", result="error"}', values: 0+60x20}
      - {series: 'waystation_reconciles_total{namespace="up", kind="DispatchSettings", result="error"}', values: 0x7 5x13}
      - {series: 'waystation_reconciles_total{namespace="up", kind="DispatchSettings", result="success"}', values: 0+12x20}
      - {series: 'waystation_reconciles_total{namespace="up", kind="Destination", result="error"}', values: 0+12x20}
    alert_rule_test:
      - {alertname: WaystationHubFailing, eval_time: 4m}
      - alertname: WaystationHubFailing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: down}
            exp_annotations: {summary: "The operator cannot reach NATS, or cannot put the hub's settings in force."}
      - alertname: WaystationDestinationStalled
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: up}
            exp_annotations: {summary: "A Destination cannot be put in force, and may be missing messages."}

  - name: a Destination that has no queues alerts when it misses a message
    interval: 1m
    input_series:
      - {series: 'waystation_dropped_messages_total{namespace="hub", pod="a", destination="unfit", reason="no_queue"}', values: _x5 1x30}
    alert_rule_test:
      - {alertname: WaystationMessagesDropped, eval_time: 4m}
      - alertname: WaystationMessagesDropped
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hub, destination: unfit, reason: no_queue}
            exp_annotations: {summary: "Messages for unfit were dropped (no_queue)."}
      - {alertname: WaystationMessagesDropped, eval_time: 16m}

  - name: lasting rejections alert across a change of leader, and one burst does not
    interval: 1m
    input_series:
      - {series: 'waystation_trouble{namespace="hub", pod="a", destination="picky", kind="Rejecting"}', values: 1x5 stale}
      - {series: 'waystation_trouble{namespace="hub", pod="b", destination="picky", kind="Rejecting"}', values: _x6 1x8 stale}
      - {series: 'waystation_trouble{namespace="hub", pod="b", destination="burst", kind="Rejecting"}', values: _x5 1x5 stale}
    alert_rule_test:
      - {alertname: WaystationDestinationRejecting, eval_time: 9m}
      - alertname: WaystationDestinationRejecting
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hub, destination: picky}
            exp_annotations: {summary: "picky rejects half or more of its messages."}
      - {alertname: WaystationDestinationRejecting, eval_time: 15m}

  - name: Retrying alerts once it has lasted, and a moment of it does not
    interval: 1m
    input_series:
      - {series: 'waystation_trouble{namespace="hub", destination="lasting", kind="Retrying"}', values: 1x20}
      - {series: 'waystation_trouble{namespace="hub", destination="brief", kind="Retrying"}', values: 1x2 stale}
    alert_rule_test:
      - {alertname: WaystationMessagesRetrying, eval_time: 14m}
      - alertname: WaystationMessagesRetrying
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hub, destination: lasting}
            exp_annotations: {summary: "lasting has rejected messages that wait for a retry."}

  - name: Lagging alerts once it has lasted, and a moment of it does not
    interval: 1m
    input_series:
      - {series: 'waystation_trouble{namespace="hub", destination="lasting", kind="Lagging"}', values: 1x20}
      - {series: 'waystation_trouble{namespace="hub", destination="brief", kind="Lagging"}', values: 1x2 stale}
    alert_rule_test:
      - {alertname: WaystationDestinationLagging, eval_time: 4m}
      - alertname: WaystationDestinationLagging
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hub, destination: lasting}
            exp_annotations: {summary: "lasting is online, and its queued messages wait for over a minute."}

  - name: Blocked alerts once it has lasted, and a moment of it does not
    interval: 1m
    input_series:
      - {series: 'waystation_trouble{namespace="hub", destination="lasting", kind="Blocked"}', values: 1x20}
      - {series: 'waystation_trouble{namespace="hub", destination="brief", kind="Blocked"}', values: 1x2 stale}
    alert_rule_test:
      - {alertname: WaystationDeliveryStopped, eval_time: 4m}
      - alertname: WaystationDeliveryStopped
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hub, destination: lasting}
            exp_annotations: {summary: "lasting is blocked or has no dispatcher, so its messages wait."}

  - name: config that cannot be read alerts once that has lasted
    interval: 1m
    input_series:
      - {series: 'waystation_trouble{namespace="hub", destination="_hub", kind="ConfigNotInForce"}', values: 1x9}
    alert_rule_test:
      - {alertname: WaystationConfigNotInForce, eval_time: 4m}
      - alertname: WaystationConfigNotInForce
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hub}
            exp_annotations: {summary: "A watched namespace or a manifest file cannot be read, so edits there have no effect."}

  - name: old retries alert until they are gone
    interval: 1m
    input_series:
      - {series: 'waystation_trouble{namespace="hub", pod="a", destination="picky", kind="RetriesOld"}', values: 1x9 stale}
    alert_rule_test:
      - {alertname: WaystationRetriesOld, eval_time: 4m}
      - alertname: WaystationRetriesOld
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hub, destination: picky}
            exp_annotations: {summary: "picky has been rejecting a message for over an hour."}
      - {alertname: WaystationRetriesOld, eval_time: 10m}

  - name: a filter that fails alerts at once, and one that only misses a key does not
    interval: 1m
    input_series:
      - {series: 'waystation_trouble{namespace="hub", pod="a", destination="typed", kind="FilterFailing"}', values: _x3 1x4 stale}
      - {series: 'waystation_filter_errors_total{namespace="hub", pod="a", destination="keyless"}', values: 0+100x10}
    alert_rule_test:
      - {alertname: WaystationFilterFailing, eval_time: 2m}
      - alertname: WaystationFilterFailing
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hub, destination: typed}
            exp_annotations: {summary: "The filter of typed fails on messages, which may be misrouted."}
      - {alertname: WaystationFilterFailing, eval_time: 8m}

  - name: a disabled destination has one alert, and not another for its drops
    interval: 1m
    input_series:
      - {series: 'waystation_trouble{namespace="hub", pod="a", destination="gone", kind="Disabled"}', values: 1x9 stale}
      - {series: 'waystation_dropped_messages_total{namespace="hub", pod="b", destination="gone", reason="disabled"}', values: 0+5x9}
    alert_rule_test:
      - alertname: WaystationDestinationDisabled
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hub, destination: gone}
            exp_annotations: {summary: "gone is disabled, and its new messages are dropped."}
      - {alertname: WaystationMessagesDropped, eval_time: 5m}
      - {alertname: WaystationDestinationDisabled, eval_time: 10m}

  - name: a flawed filter alerts until it is fixed
    interval: 1m
    input_series:
      - {series: 'waystation_trouble{namespace="hub", pod="a", destination="typo", kind="FilterFlawed"}', values: 1x9 stale}
    alert_rule_test:
      - {alertname: WaystationFilterFlawed, eval_time: 4m}
      - alertname: WaystationFilterFlawed
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hub, destination: typo}
            exp_annotations: {summary: "The filter of typo has an expression that can never work."}
      - {alertname: WaystationFilterFailing, eval_time: 5m}
      - {alertname: WaystationFilterFlawed, eval_time: 10m}

  - name: a sender that stays refused is a warning, and passing scans are nothing
    interval: 1m
    input_series:
      - {series: 'waystation_trouble{namespace="hub", pod="a", destination="_hub", kind="SenderRefused"}', values: 1x29 stale}
      - {series: 'waystation_trouble{namespace="scanned", pod="a", destination="_hub", kind="SenderRefused"}', values: 1x13 stale _x5 1x4 stale}
      - {series: 'waystation_ingest_messages_total{namespace="scanned", pod="a", result="unauthorized"}', values: 0+1000x9 9000x9 9001x10}
    alert_rule_test:
      - {alertname: WaystationIngestRefusing, eval_time: 9m}
      - {alertname: WaystationSenderRefused, eval_time: 14m}
      - alertname: WaystationSenderRefused
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hub}
            exp_annotations: {summary: "Ingest keeps refusing a sender's proof or its requests."}
      - alertname: WaystationSenderRefused
        eval_time: 24m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hub}
            exp_annotations: {summary: "Ingest keeps refusing a sender's proof or its requests."}
      - {alertname: WaystationSenderRefused, eval_time: 30m}

  - name: a config that stays misunderstood alerts, and one in a rolling upgrade does not
    interval: 1m
    input_series:
      - {series: 'waystation_trouble{namespace="hub", pod="a", destination="new", kind="NotUnderstood"}', values: 1x14 stale}
      - {series: 'waystation_trouble{namespace="hub", pod="a", destination="rolled", kind="NotUnderstood"}', values: _x8 1x3 stale}
    alert_rule_test:
      - {alertname: WaystationConfigNotUnderstood, eval_time: 9m}
      - alertname: WaystationConfigNotUnderstood
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hub, destination: new}
            exp_annotations: {summary: "A pod does not understand the config of new."}
      - {alertname: WaystationConfigNotUnderstood, eval_time: 15m}

  - name: a lost NATS node is one alert for all its streams, and a restart is none
    interval: 1m
    input_series:
      - {series: 'waystation_trouble{namespace="hub", pod="a", destination="billing", kind="StreamDegraded"}', values: 1x14 stale}
      - {series: 'waystation_trouble{namespace="hub", pod="a", destination="_endpoint", kind="StreamDegraded"}', values: 1x14 stale}
      - {series: 'waystation_trouble{namespace="restarted", pod="a", destination="billing", kind="StreamDegraded"}', values: _x7 1x4 stale}
    alert_rule_test:
      - {alertname: WaystationStreamDegraded, eval_time: 9m}
      - alertname: WaystationStreamDegraded
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hub}
            exp_annotations: {summary: "A stream in NATS has no leader or has lost a replica."}
      - {alertname: WaystationStreamDegraded, eval_time: 15m}

  - name: lasting refusals from NATS alert, and one refusal does not
    interval: 1m
    input_series:
      - {series: 'waystation_trouble{namespace="hub", pod="a", destination="billing", kind="NatsRefusing"}', values: 1x5 stale}
      - {series: 'waystation_trouble{namespace="once", pod="a", destination="billing", kind="NatsRefusing"}', values: _x2 1 1 stale}
    alert_rule_test:
      - {alertname: WaystationNatsRefusing, eval_time: 2m}
      - alertname: WaystationNatsRefusing
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: hub}
            exp_annotations: {summary: "NATS keeps refusing writes or pulls."}
      - {alertname: WaystationNatsRefusing, eval_time: 6m}

  - name: a wiped store alerts at once, though no drop was counted
    interval: 1m
    input_series:
      - {series: 'waystation_trouble{namespace="hub", pod="a", destination="_hub", kind="MessagesLost"}', values: _x2 1x59 stale}
      - {series: 'waystation_trouble{namespace="hub", pod="a", destination="billing", kind="MessagesLost"}', values: _x2 1x59 stale}
    alert_rule_test:
      - {alertname: WaystationMessagesLost, eval_time: 1m}
      - alertname: WaystationMessagesLost
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: hub}
            exp_annotations: {summary: "A stream or the whole store was wiped in NATS, with the messages in it."}
      - {alertname: WaystationMessagesLost, eval_time: 62m}

  - name: deleted settings alert, unless they are soon applied again
    interval: 1m
    input_series:
      - {series: 'waystation_trouble{namespace="hub", pod="a", destination="_hub", kind="SettingsDeleted"}', values: 1x9 stale}
      - {series: 'waystation_trouble{namespace="recreated", pod="a", destination="_hub", kind="SettingsDeleted"}', values: _x4 1 1 stale}
    alert_rule_test:
      - {alertname: WaystationSettingsDeleted, eval_time: 4m}
      - alertname: WaystationSettingsDeleted
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hub}
            exp_annotations: {summary: "The hub's settings were deleted, and some of their values are still in force."}
      - {alertname: WaystationSettingsDeleted, eval_time: 10m}

  - name: missing history alerts once it has lasted, and a gap in it alerts at once
    interval: 1m
    input_series:
      - {series: 'waystation_trouble{namespace="hub", pod="a", destination="_hub", kind="HistoryUnavailable"}', values: 1x9 stale}
      - {series: 'waystation_trouble{namespace="gap", pod="a", destination="_hub", kind="HistoryIncomplete"}', values: 1x4 stale}
    alert_rule_test:
      - {alertname: WaystationHistoryUnavailable, eval_time: 4m}
      - alertname: WaystationHistoryUnavailable
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hub}
            exp_annotations: {summary: History cannot be set up as the settings want it.}
      - {alertname: WaystationHistoryUnavailable, eval_time: 10m}
      - alertname: WaystationHistoryIncomplete
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: gap}
            exp_annotations: {summary: Some entries could not be written to history.}
      - {alertname: WaystationHistoryIncomplete, eval_time: 6m}

  - name: sign-in that is off alerts once it has lasted
    interval: 1m
    input_series:
      - {series: 'waystation_trouble{namespace="hub", pod="a", destination="_hub", kind="SignInOff"}', values: 1x9 stale}
    alert_rule_test:
      - {alertname: WaystationSignInOff, eval_time: 4m}
      - alertname: WaystationSignInOff
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hub}
            exp_annotations: {summary: Nobody can sign in to the hub with a kubeconfig.}
      - {alertname: WaystationSignInOff, eval_time: 10m}

  - name: closed ingest alerts with no traffic, and the first moments of an install do not
    interval: 1m
    input_series:
      - {series: 'waystation_trouble{namespace="hub", pod="a", destination="_hub", kind="IngestClosed"}', values: 1x5 stale}
      - {series: 'waystation_trouble{namespace="installing", pod="a", destination="_hub", kind="IngestClosed"}', values: _x2 1 1 stale}
    alert_rule_test:
      - {alertname: WaystationIngestClosed, eval_time: 2m}
      - alertname: WaystationIngestClosed
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: hub}
            exp_annotations: {summary: "Ingest refuses every message, because the hub has no valid settings."}
      - {alertname: WaystationIngestClosed, eval_time: 6m}

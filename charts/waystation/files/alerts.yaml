# Prometheus alerting rules. Load this file as it is, or set monitoring.alerts.enabled, which narrows
# it to one hub. docs/reference/alerts.md says what to do about each alert.
#
# Every expression aggregates the pod away, so an alert keeps its identity when a destination moves to
# another dispatcher or another operator takes the lead.
#
# increase() cannot see the step that creates a series. Where one event matters, a series that did not
# exist before the window therefore counts with its whole value.
#
# An alert about a destination is multiplied by 1, which gives it the label destination_namespace. The operator
# reports that label, so the last hour's value is used while no operator runs. The `or` lets the alert fire without it.
#
# A critical alert is meant to page someone. A warning can wait for working hours.
groups:
  - name: waystation
    rules:
      - alert: WaystationDestinationOffline
        expr: |
          (max by (namespace, destination) (waystation_destination_online) == 0)
          * on (namespace, destination) group_left (destination_namespace) (
            topk by (namespace, destination) (1, last_over_time(waystation_destination_info[1h]))
            or on (namespace, destination) group by (namespace, destination) (waystation_destination_online)
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.destination }} is offline, and its messages are queueing."

      - alert: WaystationBacklogOld
        expr: |
          (max by (namespace, destination) (waystation_queue_oldest_age_seconds{queue="queue"}) > 900)
          * on (namespace, destination) group_left (destination_namespace) (
            topk by (namespace, destination) (1, last_over_time(waystation_destination_info[1h]))
            or on (namespace, destination) group by (namespace, destination) (waystation_queue_oldest_age_seconds)
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A message for {{ $labels.destination }} has waited {{ $value | humanizeDuration }}."

      - alert: WaystationQueueNearlyFull
        expr: |
          (
            max by (namespace, destination, queue) (waystation_queue_bytes)
              / max by (namespace, destination, queue) (waystation_queue_capacity_bytes > 0)
            > 0.8
          )
          * on (namespace, destination) group_left (destination_namespace) (
            topk by (namespace, destination) (1, last_over_time(waystation_destination_info[1h]))
            or on (namespace, destination) group by (namespace, destination) (waystation_queue_bytes)
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.destination }} ({{ $labels.queue }}) is {{ $value | humanizePercentage }} full."

      - alert: WaystationPoolNearlyFull
        expr: |
          max by (namespace) (waystation_storage_pool_used_bytes) / max by (namespace) (waystation_storage_pool_bytes)
          > 0.85
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the pool is reserved, so queues have little room to grow."

      - alert: WaystationQueueFillingUp
        expr: |
          (
            predict_linear(max by (namespace, destination, queue) (waystation_queue_bytes)[30m:1m], 4 * 3600)
              > max by (namespace, destination, queue) (waystation_queue_capacity_bytes > 0)
            and
            max by (namespace, destination, queue) (waystation_queue_bytes)
              > 0.2 * max by (namespace, destination, queue) (waystation_queue_capacity_bytes)
            and
            delta(max by (namespace, destination, queue) (waystation_queue_bytes)[10m:1m]) > 0
          )
          * on (namespace, destination) group_left (destination_namespace) (
            topk by (namespace, destination) (1, last_over_time(waystation_destination_info[1h]))
            or on (namespace, destination) group by (namespace, destination) (waystation_queue_bytes)
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "At this rate {{ $labels.destination }} ({{ $labels.queue }}) is full within four hours."

      - alert: WaystationQueueFull
        expr: |
          (
            sum by (namespace, destination) (
              (max_over_time(waystation_ingest_queue_full_total[10m])
                unless last_over_time(waystation_ingest_queue_full_total[1h] offset 10m))
              or increase(waystation_ingest_queue_full_total[10m])
            ) > 0
          )
          * on (namespace, destination) group_left (destination_namespace) (
            topk by (namespace, destination) (1, last_over_time(waystation_destination_info[1h]))
            or on (namespace, destination) group by (namespace, destination) (last_over_time(waystation_ingest_queue_full_total[10m]))
          )
        labels: {severity: critical}
        annotations:
          summary: "The queue of {{ $labels.destination }} is full, so ingest refuses the messages that match it."

      - alert: WaystationDeadLetters
        expr: |
          (max by (namespace, destination) (waystation_queue_messages{queue="dead"}) > 0)
          * on (namespace, destination) group_left (destination_namespace) (
            topk by (namespace, destination) (1, last_over_time(waystation_destination_info[1h]))
            or on (namespace, destination) group by (namespace, destination) (waystation_queue_messages)
          )
        labels: {severity: warning}
        annotations:
          summary: "Dead letters for {{ $labels.destination }}: {{ $value }}."

      - alert: WaystationKeyBlocked
        expr: |
          (max by (namespace, destination) (waystation_blocked_keys) > 0)
          * on (namespace, destination) group_left (destination_namespace) (
            topk by (namespace, destination) (1, last_over_time(waystation_destination_info[1h]))
            or on (namespace, destination) group by (namespace, destination) (waystation_blocked_keys)
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Keys of {{ $labels.destination }} that wait behind a rejected message: {{ $value }}."

      # Someone asked for a purge or a cancel, and no destination wanted an unmatched message.
      - alert: WaystationMessagesDropped
        expr: |
          (
            sum by (namespace, destination, reason) (
              (max_over_time(waystation_dropped_messages_total{reason!~"purged|cancelled|unmatched|disabled"}[10m])
                unless last_over_time(waystation_dropped_messages_total[1h] offset 10m))
              or increase(waystation_dropped_messages_total{reason!~"purged|cancelled|unmatched|disabled"}[10m])
            ) > 0
          )
          * on (namespace, destination) group_left (destination_namespace) (
            topk by (namespace, destination) (1, last_over_time(waystation_destination_info[1h]))
            or on (namespace, destination) group by (namespace, destination) (last_over_time(waystation_dropped_messages_total[10m]))
          )
        labels: {severity: warning}
        annotations:
          summary: "Messages for {{ $labels.destination }} were dropped ({{ $labels.reason }})."

      - alert: WaystationMessagesHeld
        expr: max by (namespace) (waystation_queue_messages{queue="endpoint"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Messages held in the endpoint queue: {{ $value }}."

      # `for` is longer than the window, so one short burst, as in a NATS election, does not fire.
      - alert: WaystationIngestRefusing
        expr: |
          sum by (namespace, result) (
            rate(waystation_ingest_messages_total{result=~"queue_full|unavailable|overloaded"}[5m])
          ) > 0
        for: 6m
        labels: {severity: critical}
        annotations:
          summary: "Ingest is answering 503 ({{ $labels.result }})."

      - alert: WaystationNoDispatcher
        expr: max by (namespace) (waystation_pods{role="dispatcher"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No dispatcher is running, so nothing is delivered.

      - alert: WaystationNoIngest
        expr: max by (namespace) (waystation_pods{role="ingest"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No ingest pod is running, so nothing is accepted.

      # Without NATS, ingest pods leave the Service and count no refusals, and the gauges stand still.
      - alert: WaystationHubFailing
        expr: sum by (namespace) (rate(waystation_reconciles_total{kind="DispatchSettings", result="error"}[3m])) > 0
        for: 4m
        labels: {severity: critical}
        annotations:
          summary: The operator cannot reach NATS, or cannot put the hub's settings in force.

      - alert: WaystationDestinationStalled
        expr: |
          sum by (namespace) (rate(waystation_reconciles_total{kind="Destination", result="error"}[3m])) > 0
          and
          sum by (namespace) (rate(waystation_reconciles_total{kind="DispatchSettings", result="success"}[3m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A Destination cannot be put in force, and may be missing messages.

      - alert: WaystationNotReporting
        expr: absent(waystation_pods)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No operator reports on the hub, so the alerts on queues and pods cannot fire.

      # The alerts below follow the troubles that `waystation status` lists. The other kinds have theirs above, which
      # read the figure that the trouble is judged from.

      # One burst of rejections keeps the trouble for about 5 minutes, so `for` is longer than that.
      - alert: WaystationDestinationRejecting
        expr: |
          (max by (namespace, destination) (waystation_trouble{kind="Rejecting"}) > 0)
          * on (namespace, destination) group_left (destination_namespace) (
            topk by (namespace, destination) (1, last_over_time(waystation_destination_info[1h]))
            or on (namespace, destination) group by (namespace, destination) (waystation_trouble)
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.destination }} rejects half or more of its messages."

      - alert: WaystationRetriesOld
        expr: |
          (max by (namespace, destination) (waystation_trouble{kind="RetriesOld"}) > 0)
          * on (namespace, destination) group_left (destination_namespace) (
            topk by (namespace, destination) (1, last_over_time(waystation_destination_info[1h]))
            or on (namespace, destination) group by (namespace, destination) (waystation_trouble)
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.destination }} has been rejecting a message for over an hour."

      - alert: WaystationMessagesRetrying
        expr: |
          (max by (namespace, destination) (waystation_trouble{kind="Retrying"}) > 0)
          * on (namespace, destination) group_left (destination_namespace) (
            topk by (namespace, destination) (1, last_over_time(waystation_destination_info[1h]))
            or on (namespace, destination) group by (namespace, destination) (waystation_trouble)
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.destination }} has rejected messages that wait for a retry."

      - alert: WaystationDestinationLagging
        expr: |
          (max by (namespace, destination) (waystation_trouble{kind="Lagging"}) > 0)
          * on (namespace, destination) group_left (destination_namespace) (
            topk by (namespace, destination) (1, last_over_time(waystation_destination_info[1h]))
            or on (namespace, destination) group by (namespace, destination) (waystation_trouble)
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.destination }} is online, and its queued messages wait for over a minute."

      - alert: WaystationDeliveryStopped
        expr: |
          (max by (namespace, destination) (waystation_trouble{kind=~"Blocked|NoOwner"}) > 0)
          * on (namespace, destination) group_left (destination_namespace) (
            topk by (namespace, destination) (1, last_over_time(waystation_destination_info[1h]))
            or on (namespace, destination) group by (namespace, destination) (waystation_trouble)
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.destination }} is blocked or has no dispatcher, so its messages wait."

      - alert: WaystationDestinationDisabled
        expr: |
          (max by (namespace, destination) (waystation_trouble{kind="Disabled"}) > 0)
          * on (namespace, destination) group_left (destination_namespace) (
            topk by (namespace, destination) (1, last_over_time(waystation_destination_info[1h]))
            or on (namespace, destination) group by (namespace, destination) (waystation_trouble)
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.destination }} is disabled, and its new messages are dropped."

      # Each failure keeps a message from its receiver, so there is no `for`.
      - alert: WaystationFilterFailing
        expr: |
          (max by (namespace, destination) (waystation_trouble{kind="FilterFailing"}) > 0)
          * on (namespace, destination) group_left (destination_namespace) (
            topk by (namespace, destination) (1, last_over_time(waystation_destination_info[1h]))
            or on (namespace, destination) group by (namespace, destination) (waystation_trouble)
          )
        labels: {severity: warning}
        annotations:
          summary: "The filter of {{ $labels.destination }} fails on messages, which may be misrouted."

      - alert: WaystationFilterFlawed
        expr: |
          (max by (namespace, destination) (waystation_trouble{kind="FilterFlawed"}) > 0)
          * on (namespace, destination) group_left (destination_namespace) (
            topk by (namespace, destination) (1, last_over_time(waystation_destination_info[1h]))
            or on (namespace, destination) group by (namespace, destination) (waystation_trouble)
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The filter of {{ $labels.destination }} has an expression that can never work."

      # Anyone who can reach ingest can cause this trouble, so it is never critical. It lasts for 5 minutes
      # after a refusal, so a scan of under 10 minutes does not fire.
      - alert: WaystationSenderRefused
        expr: max by (namespace) (waystation_trouble{kind="SenderRefused"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Ingest keeps refusing a sender's proof or its requests.

      - alert: WaystationConfigNotUnderstood
        expr: |
          (max by (namespace, destination) (waystation_trouble{kind="NotUnderstood"}) > 0)
          * on (namespace, destination) group_left (destination_namespace) (
            topk by (namespace, destination) (1, last_over_time(waystation_destination_info[1h]))
            or on (namespace, destination) group by (namespace, destination) (waystation_trouble)
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A pod does not understand the config of {{ $labels.destination }}."

      # One NATS node has a replica of every stream, so this and the next alert are for the hub as a whole.
      # `for` outlasts the restart of a node.
      - alert: WaystationStreamDegraded
        expr: max by (namespace) (waystation_trouble{kind="StreamDegraded"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A stream in NATS has no leader or has lost a replica.

      # One refusal keeps the trouble for a minute.
      - alert: WaystationNatsRefusing
        expr: max by (namespace) (waystation_trouble{kind="NatsRefusing"}) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: NATS keeps refusing writes or pulls.

      - alert: WaystationMessagesLost
        expr: max by (namespace) (waystation_trouble{kind="MessagesLost"}) > 0
        labels: {severity: critical}
        annotations:
          summary: A stream or the whole store was wiped in NATS, with the messages in it.

      - alert: WaystationHistoryUnavailable
        expr: max by (namespace) (waystation_trouble{kind="HistoryUnavailable"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: History cannot be set up as the settings want it.

      - alert: WaystationHistoryIncomplete
        expr: max by (namespace) (waystation_trouble{kind="HistoryIncomplete"}) > 0
        labels: {severity: warning}
        annotations:
          summary: Some entries could not be written to history.

      - alert: WaystationSignInOff
        expr: max by (namespace) (waystation_trouble{kind="SignInOff"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Nobody can sign in to the hub with a kubeconfig.

      - alert: WaystationConfigNotInForce
        expr: max by (namespace) (waystation_trouble{kind="ConfigNotInForce"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A watched namespace or a manifest file cannot be read, so edits there have no effect.

      - alert: WaystationSettingsDeleted
        expr: max by (namespace) (waystation_trouble{kind="SettingsDeleted"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The hub's settings were deleted, and some of their values are still in force.

      # Unlike WaystationIngestRefusing, this fires before any sender has tried.
      - alert: WaystationIngestClosed
        expr: max by (namespace) (waystation_trouble{kind="IngestClosed"}) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Ingest refuses every message, because the hub has no valid settings.

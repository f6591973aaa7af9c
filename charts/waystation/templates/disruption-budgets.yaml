{{- range $component := list "operator" "ingest" "dispatcher" "nats" }}
{{- if or (ne $component "nats") $.Values.nats.enabled }}
{{- $part := dict "root" $ "component" $component }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "waystation.metadata" $part | nindent 2 }}
spec:
  maxUnavailable: 1
  {{- /* A NATS node that is catching up is not ready, and may be needed for a quorum. */}}
  unhealthyPodEvictionPolicy: {{ eq $component "nats" | ternary "IfHealthyBudget" "AlwaysAllow" }}
  selector:
    matchLabels:
      {{- include "waystation.selector" $part | nindent 6 }}
{{- end }}
{{- end }}

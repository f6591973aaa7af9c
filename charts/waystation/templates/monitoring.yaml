{{- $monitoring := .Values.monitoring }}
{{- $metadata := include "waystation.metadata" (dict "root" . "component" "monitoring") | fromYaml }}

{{- if $monitoring.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- merge (pick $monitoring.podMonitor "labels" | deepCopy) $metadata | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "waystation.instanceLabels" . | nindent 6 }}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [operator, ingest, dispatcher]}
  podMetricsEndpoints:
    - {port: metrics, interval: {{ $monitoring.podMonitor.interval }}}
{{- end }}

{{- if $monitoring.alerts.enabled }}
{{- $rules := list }}
{{- $names := list }}
{{- range (first (.Files.Get "files/alerts.yaml" | fromYaml).groups).rules }}
  {{- $names = append $names .alert }}
  {{- if not (has .alert $monitoring.alerts.disabled) }}
  {{- /* Narrow every selector to this hub, so that two hubs' rules do not fire for each other. */}}
  {{- $expr := regexReplaceAll `(waystation_\w+)(?:\{([^}]*)\})?` .expr (printf `${1}{namespace="%s", ${2}}` $.Release.Namespace) }}
  {{- $_ := set . "expr" (replace ", }" "}" $expr) }}
  {{- if $monitoring.alerts.runbookUrl }}
  {{- $_ := set .annotations "runbook_url" (printf "%s#%s" $monitoring.alerts.runbookUrl (lower .alert)) }}
  {{- end }}
  {{- $rules = append $rules . }}
  {{- end }}
{{- end }}
{{- range $monitoring.alerts.disabled }}
  {{- if not (has . $names) }}
  {{- fail (printf "monitoring.alerts.disabled names %s: use one of %s" . (join ", " $names)) }}
  {{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- merge (pick $monitoring.alerts "labels" | deepCopy) $metadata | toYaml | nindent 2 }}
spec:
  groups:
    - name: waystation
      rules:
        {{- toYaml $rules | nindent 8 }}
{{- end }}

{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- merge (pick $monitoring.dashboard "labels" "annotations" | deepCopy) $metadata | toYaml | nindent 2 }}
data:
  waystation.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}

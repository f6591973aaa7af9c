{{/* Names, labels and small conversions. "A part" below is (dict "root" $ "component" NAME). */}}

{{/* The name of an object outside the hub's namespace. Colons keep two hubs' names apart. */}}
{{- define "waystation.globalName" -}}
waystation:{{ .Release.Namespace }}:{{ .Release.Name }}
{{- end }}

{{- define "waystation.instanceLabels" -}}
app.kubernetes.io/name: waystation
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "waystation.labels" -}}
{{ include "waystation.instanceLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | replace "+" "_" | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* Takes a part. Pods carry only these, so a new chart version alone restarts nothing. */}}
{{- define "waystation.selector" -}}
{{ include "waystation.instanceLabels" .root }}
app.kubernetes.io/component: {{ .component }}
{{- end }}

{{/* Takes a part, and optionally the "name" that follows the release's in place of the component. */}}
{{- define "waystation.metadata" -}}
name: {{ .root.Release.Name }}-{{ .name | default .component }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "waystation.labels" .root | nindent 2 }}
  app.kubernetes.io/component: {{ .component }}
{{- end }}

{{/* The watched namespaces other than the hub's own, comma-separated. */}}
{{- define "waystation.otherNamespaces" -}}
{{ without (.Values.watchNamespaces | default list) .Release.Namespace | uniq | sortAlpha | join "," }}
{{- end }}

{{- define "waystation.streamReplicas" -}}
{{ .Values.nats.streamReplicas | default (min 3 .Values.nats.replicas) }}
{{- end }}

{{- define "waystation.natsSecret" -}}
{{- if .Values.nats.auth.existingSecret -}}
{{ .Values.nats.auth.existingSecret }}
{{- else if .Values.nats.auth.password -}}
{{ .Release.Name }}-nats-password
{{- else -}}
{{ .Release.Name }}-nats-auth
{{- end }}
{{- end }}

{{/* A Kubernetes quantity in bytes. */}}
{{- define "waystation.bytes" -}}
{{- $units := dict "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 -}}
{{- $unit := regexFind "[A-Za-z]*$" (toString .) -}}
{{ mulf (trimSuffix $unit (toString .)) (get $units $unit) | int64 }}
{{- end }}

{{/* Not empty when Helm can see a cluster, which `helm template` and `helm lint` cannot. */}}
{{- define "waystation.connected" -}}
{{ if lookup "v1" "Namespace" "" "kube-system" }}true{{ end }}
{{- end }}

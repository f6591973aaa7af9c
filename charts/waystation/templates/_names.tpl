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

{{/* Whether the bundled NATS is a "single" node or a "cluster". */}}
{{- define "waystation.natsMode" -}}
{{ gt (int .Values.nats.replicas) 1 | ternary "cluster" "single" }}
{{- end }}

{{/* The first two numbers of the bundled NATS's version, if its tag has them. */}}
{{- define "waystation.natsSeries" -}}
{{ include "waystation.text" .Values.nats.image.tag | trimPrefix "v" | regexFind "^[0-9]+\\.[0-9]+" }}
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

{{/*
A value as text. Helm reads every number in a values file as a float, and would print 20260101 as 2.0260101e+07.
A float keeps 15 digits, so a longer number has already lost its last ones.
*/}}
{{- define "waystation.text" -}}
{{- if and (kindIs "float64" .) (ge (float64 .) 1e15) }}
{{- fail (printf "The number %v in the values is too long for Helm to keep every digit: put it in quotes" .) }}
{{- end }}
{{- kindIs "string" . | ternary . (toJson .) }}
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

{{/* The name of the admission policy that vouches for logins. It is empty if sign-in is turned off. */}}
{{- define "waystation.signInPolicy" -}}
{{- $allowsPolicies := dig "admissionPolicy" true .Values.nats -}}
{{ if dig "enabled" $allowsPolicies (.Values.signIn | default dict) }}{{ .Release.Name }}-logins.{{ .Release.Namespace }}.waystation.dev{{ end }}
{{- end }}

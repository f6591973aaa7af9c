{{/* What the pods have in common. "A part" is (dict "root" $ "component" NAME). */}}

{{/* Takes a part. The metadata of a long-running pod, with any further "annotations". */}}
{{- define "waystation.podMetadata" -}}
{{- $values := get .root.Values .component -}}
{{- $annotations := merge (dict) ($values.podAnnotations | default dict) (.annotations | default dict) -}}
{{- if and .root.Values.monitoring.scrapeAnnotations (ne .component "nats") }}
{{- $_ := merge $annotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" "9090" "prometheus.io/path" "/metrics") }}
{{- end -}}
labels:
  {{- merge (include "waystation.selector" . | fromYaml) ($values.podLabels | default dict) | toYaml | nindent 2 }}
{{- with $annotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* Takes a part. Identity and placement, for hook pods too. */}}
{{- define "waystation.podSpec" -}}
{{- $values := get .root.Values .component -}}
# Service links would define WAYSTATION_* variables, which the binary reads as flags.
enableServiceLinks: false
securityContext:
  {{- toYaml .root.Values.podSecurityContext | nindent 2 }}
{{- with .root.Values.imagePullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with pick $values "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* Takes a part. Prefers different nodes and zones, and schedules anyway. */}}
{{- define "waystation.spreading" -}}
topologySpreadConstraints:
{{- with (get .root.Values .component).topologySpreadConstraints }}
  {{- toYaml . | nindent 2 }}
{{- else }}
  {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
  - topologyKey: {{ . }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "waystation.selector" $ | nindent 8 }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "waystation.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{- define "waystation.image" -}}
{{ .Values.image.repository }}:{{ dig "tag" "" .Values.image | include "waystation.text" | default .Chart.AppVersion }}
{{- end }}

{{/* The fields of any container that runs the waystation binary. */}}
{{- define "waystation.container" -}}
image: {{ include "waystation.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{ include "waystation.containerSecurity" . }}
{{- end }}

{{/* Takes a list of variables. Kubernetes accepts only text as a value, so numbers and booleans become text. */}}
{{- define "waystation.extraEnv" -}}
{{- $variables := deepCopy . }}
{{- range $variable := $variables }}
{{- if not (kindIs "invalid" $variable.value) }}
{{- $_ := set $variable "value" (include "waystation.text" $variable.value) }}
{{- end }}
{{- end }}
{{- toYaml $variables }}
{{- end }}

{{/* Takes a part. The fields that the operator's, ingest's and the dispatcher's containers share. */}}
{{- define "waystation.serviceContainer" -}}
{{- $values := get .root.Values .component -}}
{{ include "waystation.container" .root }}
env:
  - name: WAYSTATION_POD_NAME
    valueFrom: {fieldRef: {fieldPath: metadata.name}}
  - {name: WAYSTATION_LOG_LEVEL, value: {{ .root.Values.log.level }}}
  - {name: WAYSTATION_LOG_FORMAT, value: {{ .root.Values.log.format }}}
  {{- include "waystation.natsEnv" .root | nindent 2 }}
  {{- if and (eq .component "operator") .root.Values.settings }}
  # The settings can arrive after the pods. Until they have, ingest answers 503 and so lets no unchecked sender in.
  - {name: WAYSTATION_AWAIT_SETTINGS, value: "true"}
  {{- end }}
  {{- if eq .component "operator" }}
  # Each pass allocates in proportion to the destinations. With these the allocator gives that back at once.
  - {name: MIMALLOC_PURGE_DELAY, value: "0"}
  - {name: MIMALLOC_ALLOW_THP, value: "0"}
  {{- end }}
  {{- $tracing := .root.Values.tracing | default dict }}
  {{- if ne .component "operator" }}
  {{- with $tracing.endpoint }}
  - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: {{ quote . }}}
  {{- end }}
  {{- with $tracing.env }}
  {{- include "waystation.extraEnv" . | nindent 2 }}
  {{- end }}
  {{- end }}
  {{- if and (eq .component "operator") .root.Values.nats.enabled }}
  - {name: WAYSTATION_STORAGE_POOL, value: {{ include "waystation.storagePool" .root | quote }}}
  - {name: WAYSTATION_SERVER_STORAGE, value: {{ include "waystation.natsStore" .root | quote }}}
  {{- end }}
  {{- with $values.extraEnv }}
  {{- include "waystation.extraEnv" . | nindent 2 }}
  {{- end }}
resources:
  {{- toYaml $values.resources | nindent 2 }}
# Liveness fails when the pod's heartbeat task has died. It does not depend on NATS, so an outage there restarts nothing.
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
# A pod turns unready only after twenty seconds of failures, so that a NATS election does not empty the Service.
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 10
{{- if include "waystation.volumes" . }}
volumeMounts:
  - {name: secrets, mountPath: /etc/waystation, readOnly: true}
{{- end }}
{{- end }}

{{- define "waystation.natsEnv" -}}
- {name: WAYSTATION_STREAM_PREFIX, value: {{ .Values.nats.streamPrefix | quote }}}
{{- if .Values.nats.enabled }}
- {name: WAYSTATION_NATS_URL, value: "nats://{{ .Release.Name }}-nats:4222"}
- {name: WAYSTATION_NATS_USER, value: waystation}
- name: WAYSTATION_NATS_PASSWORD
  valueFrom: {secretKeyRef: {name: {{ include "waystation.natsSecret" . | quote }}, key: password}}
{{- else }}
{{- $external := .Values.nats.external }}
- {name: WAYSTATION_NATS_URL, value: {{ $external.url | quote }}}
{{- with $external.domain }}
- {name: WAYSTATION_NATS_DOMAIN, value: {{ quote . }}}
{{- end }}
{{- $entries := dict "none" list "creds" list "password" (list "user" "password") "token" (list "token") "nkey" (list "nkey") }}
{{- range get $entries $external.auth.method }}
- name: WAYSTATION_NATS_{{ upper . }}
  valueFrom: {secretKeyRef: {name: {{ $external.auth.secret | quote }}, key: {{ . }}}}
{{- end }}
{{- if eq $external.auth.method "creds" }}
- {name: WAYSTATION_NATS_CREDS, value: /etc/waystation/nats/user.creds}
{{- end }}
{{- if $external.tls.caSecret }}
- {name: WAYSTATION_NATS_TLS_CA, value: /etc/waystation/nats/ca.crt}
{{- end }}
{{- if $external.tls.clientCertificateSecret }}
- {name: WAYSTATION_NATS_TLS_CERT, value: /etc/waystation/nats/tls.crt}
- {name: WAYSTATION_NATS_TLS_KEY, value: /etc/waystation/nats/tls.key}
{{- end }}
{{- end }}
{{- end }}

{{/*
Takes a part. The files under /etc/waystation: the role's own sealing key, and what an external NATS
needs. The operator creates the keys, so on a first install the other pods wait for it.
With no file there is no volume: an empty one is stored as null, and Argo CD would never find it in sync.
*/}}
{{- define "waystation.volumes" -}}
{{- $sources := list }}
{{- if ne .component "operator" }}
{{- $file := printf "%s.key" .component }}
{{- $sources = append $sources (list (printf "%s-keys-%s" .root.Release.Name .component) $file (printf "keys/%s" $file)) }}
{{- end }}
{{- if not .root.Values.nats.enabled }}
{{- $external := .root.Values.nats.external }}
{{- if eq $external.auth.method "creds" }}
{{- $sources = append $sources (list $external.auth.secret "creds" "nats/user.creds") }}
{{- end }}
{{- with $external.tls.caSecret }}
{{- $sources = append $sources (list . "ca.crt" "nats/ca.crt") }}
{{- end }}
{{- with $external.tls.clientCertificateSecret }}
{{- $sources = concat $sources (list (list . "tls.crt" "nats/tls.crt") (list . "tls.key" "nats/tls.key")) }}
{{- end }}
{{- end }}
{{- if $sources -}}
volumes:
  - name: secrets
    projected:
      sources:
      {{- range $sources }}
        - secret:
            name: {{ index . 0 | quote }}
            items: [{key: {{ index . 1 }}, path: {{ index . 2 }}}]
      {{- end }}
{{- end }}
{{- end }}

{{/* Takes a part. A new pod is ready before an old one stops. */}}
{{- define "waystation.rollout" -}}
strategy:
  type: RollingUpdate
  rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
selector:
  matchLabels:
    {{- include "waystation.selector" . | nindent 4 }}
{{- end }}

{{/* Which Destinations the operator serves, and so which `waystation release` lets go. */}}
{{- define "waystation.scopeArgs" -}}
- --namespace={{ .Release.Namespace }}
{{- with include "waystation.otherNamespaces" . }}
- --watch-namespaces={{ . }}
- --role-binding={{ include "waystation.globalName" $ }}
{{- end }}
{{- end }}

{{- /* What values.schema.json cannot say, or cannot say helpfully. Renders nothing. */}}
{{- $nats := .Values.nats }}
{{- $external := $nats.external }}
{{- $ingest := .Values.ingest }}

{{- if not (regexMatch "^[a-z][-a-z0-9]{0,39}$" .Release.Name) }}
{{- fail "The release name begins the names of Services: use at most 40 letters, digits and hyphens, starting with a letter" }}
{{- end }}

{{- range dig "tenants" list (.Values.settings | default dict) }}
{{- if or (kindIs "invalid" .senders) (not .whenFull) }}
{{- fail (printf "The tenant %v must say whose messages it gets and what its full queue does: set its senders, as in [shop] or [\"*\"], and its whenFull to Drop or Reject" .namespace) }}
{{- end }}
{{- end }}

{{- if $nats.enabled }}
  {{- if or $external.url $external.domain $external.auth.secret $external.tls.caSecret $external.tls.clientCertificateSecret }}
  {{- fail "nats.external is set, but the bundled NATS is on: set nats.enabled=false, or clear nats.external" }}
  {{- end }}
  {{- with include "waystation.natsSeries" . }}
  {{- if semverCompare "<2.15" . }}
  {{- fail (printf "The hub does not run on NATS %s: set nats.image.tag to 2.15 or later" .) }}
  {{- end }}
  {{- end }}
  {{- if eq (int $nats.replicas) 2 }}
  {{- fail "Two NATS nodes stop when either one does: set nats.replicas to 1, or to 3 or more" }}
  {{- end }}
  {{- if gt (include "waystation.streamReplicas" . | int) (int $nats.replicas) }}
  {{- fail (printf "Each copy of a queue needs a node: lower nats.streamReplicas to %v, or raise nats.replicas" $nats.replicas) }}
  {{- end }}
  {{- if and $nats.auth.password $nats.auth.existingSecret }}
  {{- fail "Set only one of nats.auth.password and nats.auth.existingSecret" }}
  {{- end }}
  {{- if and $nats.auth.password (not (regexMatch "^[A-Za-z0-9._~-]{16,}$" $nats.auth.password)) }}
  {{- fail "nats.auth.password goes into URLs: use 16 or more of A-Z a-z 0-9 . _ ~ -, or leave it empty to have one made" }}
  {{- end }}
  {{- $payload := include "waystation.bytes" $nats.maxPayload | int64 }}
  {{- if gt $payload 67108864 }}
  {{- fail "NATS carries at most 64Mi in a message: lower nats.maxPayload" }}
  {{- end }}
  {{- with dig "ingest" "maxBodySize" "" (.Values.settings | default dict) }}
  {{- $needed := add (include "waystation.bytes" .) 131072 }}
  {{- if gt $needed $payload }}
  {{- fail (printf "settings.ingest.maxBodySize does not fit in a NATS message: lower it, or raise nats.maxPayload to %dMi" (div (add $needed 1048575) 1048576)) }}
  {{- end }}
  {{- end }}
  {{- $base := add (dig "endpointQueueSize" "1Gi" (.Values.settings | default dict) | include "waystation.bytes") 100663296 }}
  {{- if gt $base (include "waystation.natsStore" . | int64) }}
  {{- fail (printf "The hub reserves %dMi before its first destination, which does not fit: raise nats.storage.size, or lower settings.endpointQueueSize" (div $base 1048576)) }}
  {{- end }}
{{- else }}
  {{- if not $external.url }}
  {{- fail "nats.enabled is false: set nats.external.url to your server, such as nats://nats.example:4222" }}
  {{- end }}
  {{- if contains "@" $external.url }}
  {{- fail "nats.external.url holds credentials, which every reader of the pods would see: put them in a Secret, and set nats.external.auth" }}
  {{- end }}
  {{- if not $nats.streamReplicas }}
  {{- fail "Say how many copies the external NATS keeps: set nats.streamReplicas to 3 for a cluster, or 1 for one server" }}
  {{- end }}
  {{- if eq (eq $external.auth.method "none") (not (empty $external.auth.secret)) }}
  {{- fail "Set both nats.external.auth.method and nats.external.auth.secret, or neither" }}
  {{- end }}
  {{- if or $nats.auth.password $nats.auth.existingSecret }}
  {{- fail "nats.auth configures only the bundled NATS: clear it, and give credentials in nats.external.auth" }}
  {{- end }}
{{- end }}

{{- if and $ingest.ingress.enabled (not $ingest.ingress.host) }}
{{- fail "ingest.ingress.enabled is true: set ingest.ingress.host to the name that senders use" }}
{{- end }}
{{- if $ingest.autoscaling.enabled }}
  {{- if gt (int $ingest.autoscaling.minReplicas) (int $ingest.autoscaling.maxReplicas) }}
  {{- fail "Raise ingest.autoscaling.maxReplicas to at least minReplicas" }}
  {{- end }}
  {{- if not (dig "requests" "cpu" "" ($ingest.resources | default dict)) }}
  {{- fail "The autoscaler measures against the CPU request: set ingest.resources.requests.cpu" }}
  {{- end }}
{{- end }}
{{- range $component := list "ingest" "dispatcher" }}
  {{- $values := get $.Values $component }}
  {{- with dig "limits" "memory" "" ($values.resources | default dict) }}
  {{- if gt (mul 2 (include "waystation.bytes" $values.bodyMemory)) (include "waystation.bytes" . | int64) }}
  {{- fail (printf "A busy pod would run out of memory: raise %s.resources.limits.memory to twice %s.bodyMemory (%s), or lower that" $component $component $values.bodyMemory) }}
  {{- end }}
  {{- end }}
{{- end }}

{{- /* Closes `settings` and `destinations` by the CRDs' own schemas, so that a typo installs nothing. */}}
{{- define "waystation.checkFields" }}
  {{- if and (kindIs "map" .value) .schema.properties }}
    {{- range $field, $value := .value }}
      {{- if not (hasKey $.schema.properties $field) }}
      {{- fail (printf "%s.%s is not a field: use one of %s" $.path $field (keys $.schema.properties | sortAlpha | join ", ")) }}
      {{- end }}
      {{- include "waystation.checkFields" (dict "value" $value "schema" (get $.schema.properties $field) "path" (printf "%s.%s" $.path $field)) }}
    {{- end }}
  {{- else if and (kindIs "slice" .value) .schema.items }}
    {{- range $index, $value := .value }}
      {{- include "waystation.checkFields" (dict "value" $value "schema" $.schema.items "path" (printf "%s[%d]" $.path $index)) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- $schemas := dict }}
{{- range $plural := list "destinations" "dispatchsettings" }}
  {{- $crd := $.Files.Get (printf "files/crds/%s.yaml" $plural) | fromYaml }}
  {{- $_ := set $schemas $plural (first $crd.spec.versions).schema.openAPIV3Schema.properties.spec }}
{{- end }}
{{- include "waystation.checkFields" (dict "value" .Values.settings "schema" $schemas.dispatchsettings "path" "settings") }}
{{- range $name, $spec := .Values.destinations }}
  {{- if not (kindIs "invalid" $spec) }}
  {{- include "waystation.checkFields" (dict "value" $spec "schema" $schemas.destinations "path" (printf "destinations.%s" $name)) }}
  {{- if ne 1 (len (compact (list $spec.url $spec.serviceRef $spec.urlSecretRef))) }}
  {{- fail (printf "Give destinations.%s exactly one of url and serviceRef, or else urlSecretRef" $name) }}
  {{- end }}
  {{- end }}
{{- end }}

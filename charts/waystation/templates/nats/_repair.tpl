{{/*
The init container that repairs NATS's store after a power cut runs the hub's image. If it followed image.tag, every
upgrade of the hub would restart NATS.
*/}}

{{/*
A hash of all that restarts the NATS pods anyway. The StatefulSet records it. Raise the revision when the repair
changes so much that every hub should get the new one.
*/}}
{{- define "waystation.natsPodChecksum" -}}
{{- $revision := 1 -}}
{{- $pod := include "waystation.natsPod" (dict "root" . "repairImage" .Values.image.repository) -}}
{{ printf "%d %s" $revision $pod | sha256sum }}
{{- end }}

{{/* The image that the StatefulSet has now, if Helm can see it and has no reason to change it. */}}
{{- define "waystation.keptRepairImage" -}}
{{- $live := lookup "apps/v1" "StatefulSet" .Release.Namespace (printf "%s-nats" .Release.Name) -}}
{{- $isSamePod := eq (dig "metadata" "annotations" "waystation.dev/nats-pod" "" $live) (include "waystation.natsPodChecksum" .) -}}
{{- /* Pods that do not start may have a mistyped tag, which the next upgrade must be able to correct. */ -}}
{{- $status := $live.status | default dict -}}
{{- $isRolledOut := eq (toString $status.currentRevision) (toString $status.updateRevision) -}}
{{- $isStuck := and $status.observedGeneration (not (and $status.readyReplicas $isRolledOut)) -}}
{{- if and $isSamePod (not $isStuck) }}
{{- range dig "spec" "template" "spec" "initContainers" list $live }}
{{- /* The repair of release 0.2 does not check NATS's version. */}}
{{- if and (eq .name "repair-store") (not (contains ":0.2." .image)) }}{{ .image }}{{ end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "waystation.repairImage" -}}
{{- with dig "repairTag" "" .Values.nats | include "waystation.text" -}}
{{ $.Values.image.repository }}:{{ . }}
{{- else -}}
{{ include "waystation.keptRepairImage" . | default (include "waystation.image" .) }}
{{- end }}
{{- end }}

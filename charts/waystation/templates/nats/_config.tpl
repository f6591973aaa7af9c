{{/* What queues may reserve on one node. The rest of the volume is for Raft logs and indexes. */}}
{{- define "waystation.natsStore" -}}
{{ div (mul (include "waystation.bytes" .Values.nats.storage.size) 9) 10 }}
{{- end }}

{{/* What the hub may store, counting one copy of each message. */}}
{{- define "waystation.storagePool" -}}
{{ div (mul (include "waystation.natsStore" .) .Values.nats.replicas) (include "waystation.streamReplicas" .) }}
{{- end }}

{{- define "waystation.natsConfig" -}}
{{- $nats := .Values.nats -}}
server_name: $POD_NAME
port: 4222
http_port: 8222
max_payload: {{ include "waystation.bytes" $nats.maxPayload }}
max_pending: 256MB
# NATS then soon closes the connection of a pod or a node that has frozen or lost its power.
ping_interval: 10s
lame_duck_grace_period: 2s
lame_duck_duration: 30s

jetstream {
  store_dir: /data
  max_file_store: {{ include "waystation.natsStore" . }}
  max_memory_store: 64MB
  {{- if $nats.syncAlways }}
  sync_interval: always
  {{- end }}
}

authorization { user: waystation, password: $QUOTED_PASSWORD }
{{- if gt (int $nats.replicas) 1 }}

cluster {
  name: {{ .Release.Name | quote }}
  port: 6222
  no_advertise: true
  authorization { user: route, password: $QUOTED_PASSWORD }
  routes: $ROUTES
}
{{- end }}
{{- end }}

{{- if .Values.nats.enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "waystation.metadata" (dict "root" . "component" "nats") | nindent 2 }}
data:
  nats.conf: |
    {{- include "waystation.natsConfig" . | nindent 4 }}
{{- with .Values.nats.auth.password }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "waystation.metadata" (dict "root" $ "component" "nats" "name" "nats-password") | nindent 2 }}
data:
  password: {{ b64enc . | quote }}
{{- end }}
{{- end }}

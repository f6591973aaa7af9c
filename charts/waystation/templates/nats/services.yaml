{{- if .Values.nats.enabled -}}
{{- $part := dict "root" . "component" "nats" -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "waystation.metadata" $part | nindent 2 }}
spec:
  selector:
    {{- include "waystation.selector" $part | nindent 4 }}
  ports:
    - {name: client, port: 4222, targetPort: client, appProtocol: tcp}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "waystation.metadata" (dict "root" . "component" "nats" "name" "nats-peers") | nindent 2 }}
spec:
  clusterIP: None
  # Nodes become ready only after they have found each other.
  publishNotReadyAddresses: true
  selector:
    {{- include "waystation.selector" $part | nindent 4 }}
  ports:
    - {name: cluster, port: 6222, targetPort: cluster, appProtocol: tcp}
{{- end }}

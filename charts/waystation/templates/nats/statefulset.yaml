{{- if .Values.nats.enabled -}}
{{- $nats := .Values.nats -}}
{{- $name := printf "%s-nats" .Release.Name -}}
{{- $part := dict "root" . "component" "nats" -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "waystation.metadata" $part | nindent 2 }}
  annotations:
    waystation.dev/nats-pod: {{ include "waystation.natsPodChecksum" . | quote }}
spec:
  replicas: {{ $nats.replicas }}
  serviceName: {{ $name }}-peers
  # The first node cannot be ready alone. Updates still go one node at a time.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "waystation.selector" $part | nindent 6 }}
  template:
    {{- include "waystation.natsPod" (dict "root" . "repairImage" (include "waystation.repairImage" .)) | nindent 4 }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $nats.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ $nats.storage.size }}}
{{- end }}

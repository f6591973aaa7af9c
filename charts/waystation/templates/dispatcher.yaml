{{- $part := dict "root" . "component" "dispatcher" -}}
{{- $dispatcher := .Values.dispatcher -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "waystation.metadata" $part | nindent 2 }}
spec:
  replicas: {{ $dispatcher.replicas }}
  {{- include "waystation.rollout" $part | nindent 2 }}
  template:
    metadata:
      {{- include "waystation.podMetadata" $part | nindent 6 }}
    spec:
      serviceAccountName: {{ .Release.Name }}-unprivileged
      automountServiceAccountToken: false
      # Its requests, then time to acknowledge them and hand its destinations over.
      terminationGracePeriodSeconds: {{ add $dispatcher.shutdownTimeoutSeconds 15 }}
      {{- include "waystation.podSpec" $part | nindent 6 }}
      {{- include "waystation.spreading" $part | nindent 6 }}
      containers:
        - name: dispatcher
          args:
            - dispatcher
            - --key-dir=/etc/waystation/keys
            - --shutdown-timeout={{ $dispatcher.shutdownTimeoutSeconds }}s
            - --dispatch-memory={{ $dispatcher.bodyMemory }}
            {{- if $dispatcher.deliveryLog }}
            - --delivery-log
            {{- end }}
            {{- with $dispatcher.proxy }}
            - {{ printf "--proxy=%s" . | quote }}
            {{- end }}
            {{- with $dispatcher.noProxy }}
            - {{ printf "--no-proxy=%s" (join "," .) | quote }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 9090}
          {{- include "waystation.serviceContainer" $part | nindent 10 }}
      {{- include "waystation.volumes" $part | nindent 6 }}

{{- $part := dict "root" . "component" "operator" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "waystation.metadata" $part | nindent 2 }}
  {{- if .Values.nats.enabled }}
  annotations:
    # The admission policy in nats/guard.yaml reads this, because --replicas below has to suit the NATS that runs.
    waystation.dev/nats-mode: {{ include "waystation.natsMode" . }}
  {{- end }}
spec:
  replicas: {{ .Values.operator.replicas }}
  {{- include "waystation.rollout" $part | nindent 2 }}
  template:
    metadata:
      {{- include "waystation.podMetadata" $part | nindent 6 }}
    spec:
      serviceAccountName: {{ .Release.Name }}-operator
      {{- include "waystation.podSpec" $part | nindent 6 }}
      {{- include "waystation.spreading" $part | nindent 6 }}
      {{- if and .Values.nats.enabled (not .Values.nats.auth.password) (not .Values.nats.auth.existingSecret) }}
      # The password is made in the cluster, once. One made by a template would change at every render.
      initContainers:
        - name: nats-password
          args:
            - init-secret
            - --namespace={{ .Release.Namespace }}
            - {{ include "waystation.natsSecret" . }}
          {{- include "waystation.container" . | nindent 10 }}
          resources:
            {{- toYaml .Values.operator.resources | nindent 12 }}
      {{- end }}
      containers:
        - name: operator
          args:
            - operator
            {{- include "waystation.scopeArgs" . | nindent 12 }}
            - --replicas={{ include "waystation.streamReplicas" . }}
            - --key-secret={{ .Release.Name }}-keys
            - --lease-name={{ .Release.Name }}-operator
            - --own-accounts={{ .Release.Name }}-operator,{{ .Release.Name }}-uninstall,{{ .Release.Name }}-unprivileged
            {{- with .Values.dispatcher.proxy }}
            - {{ printf "--proxy=%s" . | quote }}
            {{- end }}
            {{- with .Values.dispatcher.noProxy }}
            - {{ printf "--no-proxy=%s" (join "," .) | quote }}
            {{- end }}
            {{- with include "waystation.signInPolicy" . }}
            - --sign-in-policy={{ . }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 9090}
            {{- if include "waystation.signInPolicy" . }}
            - {name: admin, containerPort: 8082}
            {{- end }}
          {{- include "waystation.serviceContainer" $part | nindent 10 }}
      {{- include "waystation.volumes" $part | nindent 6 }}

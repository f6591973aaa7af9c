{{- $part := dict "root" . "component" "ingest" -}}
{{- $ingest := .Values.ingest -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "waystation.metadata" $part | nindent 2 }}
spec:
  {{- if not $ingest.autoscaling.enabled }}
  replicas: {{ $ingest.replicas }}
  {{- end }}
  {{- include "waystation.rollout" $part | nindent 2 }}
  template:
    metadata:
      {{- include "waystation.podMetadata" $part | nindent 6 }}
    spec:
      serviceAccountName: {{ .Release.Name }}-unprivileged
      automountServiceAccountToken: false
      # The delay, then 30 s for the slowest body to arrive, then time to store it.
      terminationGracePeriodSeconds: {{ add $ingest.shutdownDelaySeconds 40 }}
      {{- include "waystation.podSpec" $part | nindent 6 }}
      {{- include "waystation.spreading" $part | nindent 6 }}
      containers:
        - name: ingest
          args:
            - ingest
            - --key-dir=/etc/waystation/keys
            - --shutdown-delay={{ $ingest.shutdownDelaySeconds }}s
            - --idle-timeout={{ $ingest.idleTimeoutSeconds | default 120 }}s
            {{- if or $ingest.ingress.enabled (ne $ingest.service.type "ClusterIP") }}
            - --require-senders
            {{- end }}
            - --ingest-memory={{ $ingest.bodyMemory }}
          ports:
            - {name: http, containerPort: 8080}
            - {name: metrics, containerPort: 9090}
          {{- include "waystation.serviceContainer" $part | nindent 10 }}
      {{- include "waystation.volumes" $part | nindent 6 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "waystation.metadata" $part | nindent 2 }}
  {{- with $ingest.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $ingest.service.type }}
  selector:
    {{- include "waystation.selector" $part | nindent 4 }}
  ports:
    - {name: http, port: {{ $ingest.service.port }}, targetPort: http, appProtocol: {{ $ingest.service.appProtocol | default "http" | quote }}}
{{- if $ingest.ingress.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "waystation.metadata" $part | nindent 2 }}
  {{- with $ingest.ingress.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with $ingest.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $ingest.ingress.tlsSecret }}
  tls:
    - {hosts: [{{ quote $ingest.ingress.host }}], secretName: {{ quote . }}}
  {{- end }}
  rules:
    - host: {{ quote $ingest.ingress.host }}
      http:
        paths:
          - path: {{ quote $ingest.ingress.path }}
            pathType: Prefix
            backend:
              service: {name: {{ .Release.Name }}-ingest, port: {name: http}}
{{- end }}
{{- if $ingest.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "waystation.metadata" $part | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ .Release.Name }}-ingest}
  minReplicas: {{ $ingest.autoscaling.minReplicas }}
  maxReplicas: {{ $ingest.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ $ingest.autoscaling.targetCPUUtilization }}}
{{- end }}

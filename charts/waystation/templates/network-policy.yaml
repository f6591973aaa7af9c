{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
{{- range $component := list "operator" "ingest" "dispatcher" }}
{{- $part := dict "root" $ "component" $component }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "waystation.metadata" $part | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "waystation.selector" $part | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 9090}]
      {{- with $policy.metricsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
        - podSelector:
            matchLabels:
              {{- include "waystation.selector" (dict "root" $ "component" "test") | nindent 14 }}
      {{- end }}
    {{- if eq $component "ingest" }}
    - ports: [{port: 8080}]
      {{- with $policy.ingestFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
{{- end }}
{{- if .Values.nats.enabled }}
{{- $part := dict "root" . "component" "nats" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "waystation.metadata" $part | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "waystation.selector" $part | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 4222}]
      from:
        - podSelector:
            matchLabels:
              {{- include "waystation.instanceLabels" . | nindent 14 }}
            matchExpressions:
              - {key: app.kubernetes.io/component, operator: In, values: [operator, ingest, dispatcher]}
    - ports: [{port: 6222}]
      from:
        - podSelector:
            matchLabels:
              {{- include "waystation.selector" $part | nindent 14 }}
    {{- with $policy.metricsFrom }}
    - ports: [{port: 8222}]
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
{{- end }}
{{- end }}

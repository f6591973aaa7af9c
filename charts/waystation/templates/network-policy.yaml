{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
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
    {{- if and (eq $component "operator") (include "waystation.signInPolicy" $) }}
    # The API server's address is not known here. Every call on this port needs a login or a token.
    - ports: [{port: 8082}]
    {{- end }}
    {{- if eq $component "ingest" }}
    - ports: [{port: 8080}]
      {{- with $policy.ingestFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}
{{- if and .Values.nats.enabled (or $policy.enabled (dig "nats" true $policy)) }}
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
    {{- /* The monitoring port asks for no password. The kubelet's probes reach it under any policy. */}}
    {{- with $policy.metricsFrom }}
    - ports: [{port: 8222}]
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
{{- end }}

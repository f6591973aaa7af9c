{{- /*
Has the API server refuse a change between one NATS node and a cluster, which would delete every stream.

cluster-checks.yaml refuses the same change earlier, but only when Helm can see the cluster. An immutable field of the
StatefulSet cannot do this job: those fields are the same for one node and for three on hubs that are already installed.

`kubectl apply` goes on after a refusal, so each of the three objects that depend on the choice is guarded.
*/}}

{{- /* Takes the name of a CEL variable. Gives the object's mode: 'single', 'cluster', or '' if it does not say. */}}
{{- define "waystation.natsModeOf" -}}
request.kind.kind == 'ConfigMap'
  ? ({{ . }}.?data[?'nats.conf'].orValue('').contains('routes:') ? 'cluster' : 'single')
  : request.kind.kind == 'StatefulSet'
  ? ({{ . }}.spec.template.spec.containers.exists(c, c.?env.orValue([]).exists(e, e.name == 'ROUTES')) ? 'cluster' : 'single')
  : {{ . }}.metadata.?annotations[?'waystation.dev/nats-mode'].orValue('')
{{- end }}

{{- define "waystation.guardMetadata" -}}
labels:
  {{- include "waystation.labels" . | nindent 2 }}
  app.kubernetes.io/component: nats
annotations:
  # Argo CD then applies the guard before the objects that it guards.
  argocd.argoproj.io/sync-wave: "-1"
{{- end }}

{{- if and .Values.nats.enabled (dig "admissionPolicy" true .Values.nats) }}
{{- $nats := printf "%s-nats" .Release.Name }}
{{- $name := printf "%s.%s.waystation.dev" $nats .Release.Namespace }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  {{- include "waystation.guardMetadata" . | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [configmaps], resourceNames: [{{ $nats }}]}
      - {apiGroups: [apps], apiVersions: [v1], operations: [UPDATE], resources: [statefulsets], resourceNames: [{{ $nats }}]}
      - {apiGroups: [apps], apiVersions: [v1], operations: [UPDATE], resources: [deployments], resourceNames: [{{ .Release.Name }}-operator]}
      {{- if eq (include "waystation.natsMode" .) "single" }}
      - {apiGroups: [apps], apiVersions: [v1], operations: [UPDATE], resources: [statefulsets/scale], resourceNames: [{{ $nats }}]}
      {{- end }}
  variables:
    - name: before
      expression: |-
        {{- include "waystation.natsModeOf" "dyn(oldObject)" | nindent 8 }}
    - name: after
      expression: |-
        {{- include "waystation.natsModeOf" "dyn(object)" | nindent 8 }}
    # A Scale reaches this policy only when the chart was rendered for one node.
    - name: isSingleNode
      expression: request.kind.kind == 'Scale' || (request.kind.kind == 'StatefulSet' && variables.after == 'single')
  validations:
    - expression: variables.before == '' || variables.after == '' || variables.before == variables.after
      message: >-
        NATS does not carry queues between one node and a cluster: put nats.replicas back,
        or drain the hub and install it afresh on new volumes
    - expression: "!variables.isSingleNode || dyn(object).spec.?replicas.orValue(0) <= 1"
      message: >-
        This NATS is set up as one node, so more pods would be separate servers with separate queues: keep it at 1
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  {{- include "waystation.guardMetadata" . | nindent 2 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}

{{- $part := dict "root" . "component" "operator" -}}
{{- $global := include "waystation.globalName" . -}}

{{- /* What the operator does in every namespace that it watches. */}}
{{- define "waystation.watchRules" -}}
- apiGroups: [waystation.dev]
  resources: [destinations]
  verbs: [get, list, watch, patch]
- apiGroups: [waystation.dev]
  resources: [dispatchsettings]
  verbs: [get, list, watch]
- apiGroups: [waystation.dev]
  resources: [destinations/status, dispatchsettings/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create, patch]
{{- end -}}

apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "waystation.metadata" (dict "root" . "component" "unprivileged") | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "waystation.metadata" $part | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "waystation.metadata" $part | nindent 2 }}
rules:
  {{- include "waystation.watchRules" . | nindent 2 }}
  # The sealing keys, the NATS password and the lease. RBAC cannot limit `create` by name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ .Release.Name }}-operator]
    verbs: [get, update, patch]
  # To tell whether its namespace is being deleted. A Role can grant this for its own.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [{{ .Release.Namespace | quote }}]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "waystation.metadata" $part | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}-operator}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name }}-operator, namespace: {{ .Release.Namespace | quote }}}
---
# Bound only in watchNamespaces. When one of those is deleted, a finalizer keeps the binding until the
# operator has let its Destinations go. A Role would be deleted too early, so this is a ClusterRole,
# and it stays when the list is emptied, for the same reason.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $global }}
  labels:
    {{- include "waystation.labels" . | nindent 4 }}
rules:
  {{- include "waystation.watchRules" . | nindent 2 }}
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    resourceNames: [{{ $global | quote }}]
    verbs: [get, list, watch, patch]
  # Through a RoleBinding, this reaches only the namespace that the binding is in.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
{{- range include "waystation.otherNamespaces" . | splitList "," | compact }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $global }}
  namespace: {{ quote . }}
  labels:
    {{- include "waystation.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $global | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ $.Release.Name }}-operator, namespace: {{ $.Release.Namespace | quote }}}
  - {kind: ServiceAccount, name: {{ $.Release.Name }}-uninstall, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- if .Values.rbac.aggregate }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $global }}:view
  labels:
    {{- include "waystation.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [waystation.dev]
    resources: [destinations, dispatchsettings]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $global }}:edit
  labels:
    {{- include "waystation.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [waystation.dev]
    resources: [destinations, dispatchsettings]
    verbs: [create, update, patch, delete, deletecollection]
{{- end }}

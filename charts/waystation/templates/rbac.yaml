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
{{- if include "waystation.signInPolicy" . }}
# To find the rights that are for single Destinations.
- apiGroups: [rbac.authorization.k8s.io]
  resources: [roles]
  verbs: [list]
{{- end }}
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
  {{- if include "waystation.signInPolicy" . }}
  # It creates a login only as a dry run, to see that the admission policy refuses a forged one.
  - apiGroups: [waystation.dev]
    resources: [logins]
    verbs: [get, list, create, delete]
  {{- end }}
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
  # To check where a tenant's serviceRef leads.
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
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
  # The API server has no such subresources. The operator asks it whether a signed-in user has these rights.
  - apiGroups: [waystation.dev]
    resources: [destinations/messages, dispatchsettings/messages]
    verbs: [get]
  - apiGroups: [waystation.dev]
    resources:
      - destinations/retry
      - destinations/replay
      - destinations/resend
      - destinations/cancel
      - destinations/purge
      - destinations/ping
      - destinations/enable
      - dispatchsettings/operate
    verbs: [create]
{{- end }}

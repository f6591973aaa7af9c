{{- /* Before Helm deletes anything, stop the operator, remove its finalizers and say so in status. No message is deleted. */}}
{{- $part := dict "root" . "component" "uninstall" -}}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "waystation.metadata" $part | nindent 2 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 180
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels:
        {{- include "waystation.selector" $part | nindent 8 }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ .Release.Name }}-uninstall
      {{- include "waystation.podSpec" (dict "root" . "component" "operator") | nindent 6 }}
      containers:
        - name: release
          args:
            - release
            {{- include "waystation.scopeArgs" . | nindent 12 }}
            - --deployment={{ .Release.Name }}-operator
          {{- include "waystation.container" . | nindent 10 }}
          resources:
            {{- toYaml .Values.operator.resources | nindent 12 }}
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
  - apiGroups: [apps]
    resources: [deployments/scale]
    resourceNames: [{{ .Release.Name }}-operator]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [waystation.dev]
    resources: [destinations]
    verbs: [get, list, patch]
  - apiGroups: [waystation.dev]
    resources: [dispatchsettings]
    verbs: [list]
  - apiGroups: [waystation.dev]
    resources: [destinations/status, dispatchsettings/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "waystation.metadata" $part | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}-uninstall}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name }}-uninstall, namespace: {{ .Release.Namespace | quote }}}

{{- /* Lets people call the admin API with their own kubeconfig. docs/internals/architecture.md has the steps. */}}
{{- with $policy := include "waystation.signInPolicy" . }}
{{- $operator := dict "root" $ "component" "operator" }}
{{- $signIn := dict "root" $ "component" "operator" "name" "sign-in" }}
{{- $global := printf "%s:sign-in" (include "waystation.globalName" $) }}
# The commands look for this name, so it does not have the release's.
apiVersion: v1
kind: Service
metadata:
  name: waystation-admin
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "waystation.labels" $ | nindent 4 }}
    app.kubernetes.io/component: operator
spec:
  # An operator is not ready while NATS is down, which is when its status is needed most.
  publishNotReadyAddresses: true
  selector:
    {{- include "waystation.selector" $operator | nindent 4 }}
  # The port has no name, so that the API server's proxy finds it by the Service's name alone.
  ports:
    - {port: 8082, targetPort: admin}
---
# This gives no right in the hub. It only lets a user say who they are.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "waystation.metadata" $signIn | nindent 2 }}
rules:
  - apiGroups: [waystation.dev]
    resources: [logins]
    verbs: [create]
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: [waystation-admin]
    verbs: [get, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "waystation.metadata" $signIn | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $.Release.Name }}-sign-in}
subjects:
  {{- range dig "groups" (list "system:authenticated") ($.Values.signIn | default dict) }}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ quote . }}}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $global }}
  labels:
    {{- include "waystation.labels" $ | nindent 4 }}
rules:
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  # To find the rights that are for single Destinations.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    verbs: [list]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [{{ $policy }}]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $global }}
  labels:
    {{- include "waystation.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $global }}}
subjects:
  - {kind: ServiceAccount, name: {{ $.Release.Name }}-operator, namespace: {{ $.Release.Namespace | quote }}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $policy }}
  # These labels never change. The operator trusts no new login for a few seconds after any edit of the policy.
  labels:
    {{- include "waystation.instanceLabels" $ | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ $.Release.Namespace | quote }}}
    resourceRules:
      - {apiGroups: [waystation.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [logins]}
  variables:
    - {name: claimed, expression: dyn(object).spec.user}
    - {name: caller, expression: dyn(request.userInfo)}
  validations:
    - expression: >-
        request.operation == 'UPDATE' ? dyn(object).spec == dyn(oldObject).spec :
        variables.claimed.?username.orValue('') == variables.caller.username &&
        variables.claimed.?uid.orValue('') == variables.caller.?uid.orValue('') &&
        variables.claimed.?groups.orValue([]) == variables.caller.?groups.orValue([]) &&
        variables.claimed.?extra.orValue({}) == variables.caller.?extra.orValue({})
      message: A Login must have the user who creates it, exactly as the API server knows them, and cannot be changed
    - expression: >-
        request.operation == 'UPDATE' ||
        !(has(dyn(object).metadata.finalizers) || has(dyn(object).metadata.ownerReferences))
      message: A Login may have nothing that holds up its deletion
    - expression: "!has(dyn(object).metadata.labels) && !has(dyn(object).metadata.annotations)"
      message: A Login may have no labels or annotations
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $policy }}
  labels:
    {{- include "waystation.instanceLabels" $ | nindent 4 }}
spec:
  policyName: {{ $policy }}
  validationActions: [Deny]
{{- end }}

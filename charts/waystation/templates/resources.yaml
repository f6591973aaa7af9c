{{- /*
The DispatchSettings and Destinations given in the values. As a rule they are ordinary resources.

The exception is the revision that installs the CRDs: Helm refuses a manifest with a kind that the
cluster does not serve yet. There they are hooks, which carry Helm's ownership marks so that the next
upgrade adopts them. Such a resource is missing from that revision's manifest, so a rollback to it
would delete the resource. It therefore carries `resource-policy: keep` for life, and a second hook
deletes it when it leaves the values or the release is uninstalled.
*/}}
{{- $mark := "waystation.dev/created-by-hook" }}
{{- $served := .Capabilities.APIVersions.Has "waystation.dev/v1alpha1/Destination" }}
{{- $asHooks := and (not $served) (include "waystation.connected" .) }}
{{- $helm3 := hasPrefix "v3." .Capabilities.HelmVersion.Version }}
{{- $owner := dict "meta.helm.sh/release-name" .Release.Name "meta.helm.sh/release-namespace" .Release.Namespace }}
{{- $settings := empty .Values.settings | ternary dict (dict "default" .Values.settings) }}

{{- define "waystation.resource" }}
---
apiVersion: waystation.dev/v1alpha1
kind: {{ .kind }}
metadata:
  name: {{ .name | quote }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels:
    {{- include "waystation.labels" .root | nindent 4 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- toYaml .spec | nindent 2 }}
{{- end }}

{{- /* Helm deletes the resource, creates this stand-in, which matches no message, and deletes that. */}}
{{- define "waystation.removal" }}
{{- $spec := deepCopy .spec }}
{{- if eq .kind "Destination" }}
{{- $_ := set $spec "include" (list (dict "cel" "false")) }}
{{- end }}
{{- $annotations := dict "helm.sh/hook" .when "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- include "waystation.resource" (dict "root" .root "kind" .kind "name" .name "spec" $spec "annotations" $annotations) }}
{{- end }}

{{- /* Present only while the hooks' resources are not yet adopted. */}}
{{- $unadopted := and $helm3 (lookup "v1" "ConfigMap" .Release.Namespace (printf "%s-first-install" .Release.Name)) }}
{{- if and $asHooks $helm3 (or $settings .Values.destinations) }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "waystation.metadata" (dict "root" . "component" "first-install") | nindent 2 }}
{{- end }}

{{- range $kind, $wanted := dict "DispatchSettings" $settings "Destination" (.Values.destinations | default dict) }}
{{- $marked := dict }}
{{- if $served }}
{{- range (lookup "waystation.dev/v1alpha1" $kind $.Release.Namespace "").items }}
{{- $annotations := .metadata.annotations | default dict }}
{{- if and (hasKey $annotations $mark) (eq (get $annotations "meta.helm.sh/release-name") $.Release.Name) }}
{{- $_ := set $marked .metadata.name . }}
{{- end }}
{{- end }}
{{- end }}

{{- range $name, $spec := $wanted }}
{{- if not (kindIs "invalid" $spec) }}
{{- $resource := dict "root" $ "kind" $kind "name" $name "spec" $spec }}
{{- $live := get $marked $name }}
{{- if or $asHooks $live }}
{{- $digest := toJson $spec | sha256sum | trunc 16 }}
{{- if and $unadopted $live (ne $digest (get $live.metadata.annotations $mark)) }}
{{- fail (printf "Helm 3 would ignore the change to %s %s, because this upgrade is the one that adopts it. Upgrade once with its values unchanged and then again with the change, or use Helm 4" $kind $name) }}
{{- end }}
{{- $annotations := dict $mark $digest "helm.sh/resource-policy" "keep" }}
{{- if $asHooks }}
{{- /* Helm 4 applies a hook over what exists, so it can restore the spec on a rollback. The delete policy only displaces the default, which would delete first. */}}
{{- $_ := merge $annotations $owner (dict
  "helm.sh/hook" ($helm3 | ternary "post-install,post-upgrade" "post-install,post-upgrade,post-rollback")
  "helm.sh/hook-weight" (eq $kind "Destination" | ternary "1" "0")
  "helm.sh/hook-delete-policy" "hook-failed") }}
{{- end }}
{{- include "waystation.removal" (merge (dict "when" "post-delete") $resource) }}
{{- $_ := set $resource "annotations" $annotations }}
{{- end }}
{{- include "waystation.resource" $resource }}
{{- end }}
{{- end }}

{{- range $name, $live := $marked }}
{{- if and (not (get $wanted $name)) (not $live.metadata.deletionTimestamp) }}
{{- $waiting := add (dig "status" "queued" 0 $live) (dig "status" "retrying" 0 $live) }}
{{- if and $waiting (ne (dig "spec" "deletionPolicy" "Block" $live) "Purge") }}
{{- fail (printf "Destination %s still has %d messages, and Helm would wait for their delivery. Run `kubectl -n %s delete destination %s --wait=false`, which lets it drain, and upgrade again" $name $waiting $.Release.Namespace $name) }}
{{- end }}
{{- include "waystation.removal" (dict "root" $ "kind" $kind "name" $name "spec" $live.spec "when" "post-install,post-upgrade") }}
{{- end }}
{{- end }}
{{- end }}

{{- /* Templates, because Helm never upgrades a crds/ folder. scripts/sync-crds.sh writes the files. */}}
{{- if .Values.crds.install }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $_ := set $crd.metadata "labels" (include "waystation.labels" $ | fromYaml) }}
{{- /* Deleting a CRD deletes every resource of its kind, so neither Helm nor Argo CD may. */}}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false") }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}

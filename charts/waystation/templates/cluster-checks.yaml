{{- /* Values that are wrong for the cluster as it is now. Renders nothing. */}}
{{- if include "waystation.connected" . }}

{{- $crd := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "destinations.waystation.dev" }}
{{- if and .Values.crds.install $crd }}
  {{- $release := dig "metadata" "annotations" "meta.helm.sh/release-name" "" $crd }}
  {{- $namespace := dig "metadata" "annotations" "meta.helm.sh/release-namespace" "" $crd }}
  {{- if or (ne $release .Release.Name) (ne $namespace .Release.Namespace) }}
  {{- fail (printf "The CRDs are already installed, %s: set crds.install=false, or hand them to this release as docs/install.md shows" (empty $release | ternary "not by Helm" (printf "by release %s in %s" $release $namespace))) }}
  {{- end }}
{{- else if not (or .Values.crds.install $crd) }}
  {{- fail "crds.install is false and the cluster has no Waystation CRDs: set it to true, or run `waystation crds | kubectl apply --server-side -f -`" }}
{{- end }}

{{- range include "waystation.otherNamespaces" . | splitList "," | compact }}
  {{- if not (lookup "v1" "Namespace" "" .) }}
  {{- fail (printf "The namespace %s does not exist: create it, or take it out of watchNamespaces" .) }}
  {{- end }}
{{- end }}

{{- range $value, $kind := dict "podMonitor" "PodMonitor" "alerts" "PrometheusRule" }}
  {{- if and (get $.Values.monitoring $value).enabled (not ($.Capabilities.APIVersions.Has (printf "monitoring.coreos.com/v1/%s" $kind))) }}
  {{- fail (printf "The cluster has no %s kind: install the Prometheus Operator, or set monitoring.%s.enabled=false" $kind $value) }}
  {{- end }}
{{- end }}

{{- $nats := .Values.nats }}
{{- $name := printf "%s-nats" .Release.Name }}
{{- with and $nats.enabled (lookup "apps/v1" "StatefulSet" .Release.Namespace $name) }}
  {{- $clustered := contains "routes:" (dig "data" "nats.conf" "" (lookup "v1" "ConfigMap" $.Release.Namespace $name)) }}
  {{- if ne $clustered (gt (int $nats.replicas) 1) }}
  {{- fail (printf "NATS does not carry queues between one node and a cluster: keep nats.replicas at %v, or drain the hub and install it afresh on new volumes" .spec.replicas) }}
  {{- end }}
  {{- $size := (first .spec.volumeClaimTemplates).spec.resources.requests.storage }}
  {{- if ne (include "waystation.bytes" $size) (include "waystation.bytes" $nats.storage.size) }}
  {{- fail (printf "A StatefulSet's volume size is fixed: keep nats.storage.size at %s, or grow the claims and run `kubectl -n %s delete statefulset %s --cascade=orphan` first, as docs/size.md shows" $size $.Release.Namespace $name) }}
  {{- end }}
{{- else }}
  {{- /* Volumes outlive an uninstall. Their number tells whether they belonged to one node or to a cluster. */}}
  {{- $volumes := list }}
  {{- range until 3 }}
  {{- $volumes = append $volumes (lookup "v1" "PersistentVolumeClaim" $.Release.Namespace (printf "data-%s-%d" $name .)) }}
  {{- end }}
  {{- $clustered := not (empty (compact (rest $volumes))) }}
  {{- if and $nats.enabled (compact $volumes) (ne $clustered (gt (int $nats.replicas) 1)) }}
  {{- fail (printf "The claims data-%s-* are left from %s, and NATS does not carry queues between one node and a cluster: set nats.replicas as it was, or delete the claims and the messages on them" $name ($clustered | ternary "a NATS cluster" "one NATS node")) }}
  {{- end }}
{{- end }}

{{- end }}

{{- /* For each service, a name for its ready pods, and a `helm test` pod that asks one of them. */}}
{{- range $component := list "operator" "ingest" "dispatcher" }}
{{- if or (get $.Values $component).replicas (and (eq $component "ingest") $.Values.ingest.autoscaling.enabled) }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "waystation.metadata" (dict "root" $ "component" $component "name" (printf "%s-metrics" $component)) | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "waystation.selector" (dict "root" $ "component" $component) | nindent 4 }}
  ports:
    - {name: metrics, port: 9090, targetPort: metrics}
---
apiVersion: v1
kind: Pod
metadata:
  {{- include "waystation.metadata" (dict "root" $ "component" "test" "name" (printf "test-%s" $component)) | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  restartPolicy: Never
  activeDeadlineSeconds: 120
  serviceAccountName: {{ $.Release.Name }}-unprivileged
  automountServiceAccountToken: false
  {{- include "waystation.podSpec" (dict "root" $ "component" "operator") | nindent 2 }}
  containers:
    - name: test
      args: [healthcheck, "http://{{ $.Release.Name }}-{{ $component }}-metrics:9090/readyz"]
      {{- include "waystation.container" $ | nindent 6 }}
      resources:
        {{- toYaml $.Values.operator.resources | nindent 8 }}
{{- end }}
{{- end }}

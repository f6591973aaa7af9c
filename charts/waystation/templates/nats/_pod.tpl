{{/* Takes "root" and "repairImage". The template of the NATS pods. Any change in it restarts them. */}}
{{- define "waystation.natsPod" -}}
{{- $repairImage := .repairImage -}}
{{- with .root -}}
{{- $nats := .Values.nats -}}
{{- $name := printf "%s-nats" .Release.Name -}}
{{- $checksum := dict "checksum/config" (include "waystation.natsConfig" . | sha256sum) -}}
{{- $part := dict "root" . "component" "nats" "annotations" $checksum -}}
metadata:
  {{- include "waystation.podMetadata" $part | nindent 2 }}
spec:
  serviceAccountName: {{ .Release.Name }}-unprivileged
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 60
  {{- include "waystation.podSpec" $part | nindent 2 }}
  {{- include "waystation.spreading" $part | nindent 2 }}
  {{- if and (gt (int $nats.replicas) 1) $nats.syncAlways }}
  # Without this, a stream can stay without a leader for good after every node has lost its power.
  initContainers:
    - name: repair-store
      image: {{ quote $repairImage }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      args: [mend-nats-store, /data]
      {{- include "waystation.containerSecurity" . | nindent 6 }}
      env:
        - {name: WAYSTATION_NATS_VERSION, value: {{ include "waystation.text" $nats.image.tag | quote }}}
        - {name: WAYSTATION_STREAM_PREFIX, value: {{ quote $nats.streamPrefix }}}
      resources:
        {{- toYaml $nats.resources | nindent 8 }}
      volumeMounts:
        - {name: data, mountPath: /data}
  {{- end }}
  containers:
    - name: nats
      image: {{ printf "%s:%s" $nats.image.repository (include "waystation.text" $nats.image.tag) | quote }}
      imagePullPolicy: {{ $nats.image.pullPolicy }}
      args: [--config, /etc/nats-config/nats.conf]
      {{- include "waystation.containerSecurity" . | nindent 6 }}
      env:
        - name: POD_NAME
          valueFrom: {fieldRef: {fieldPath: metadata.name}}
        - name: PASSWORD
          valueFrom: {secretKeyRef: {name: {{ include "waystation.natsSecret" . | quote }}, key: password}}
        # NATS parses a variable's value as configuration, so a bare 1e5… would be a bad number.
        - {name: QUOTED_PASSWORD, value: "'$(PASSWORD)'"}
        {{- if gt (int $nats.replicas) 1 }}
        {{- $routes := list }}
        {{- range until (int $nats.replicas) }}
        {{- $routes = append $routes (printf "nats://route:$(PASSWORD)@%s-%d.%s-peers:6222" $name . $name) }}
        {{- end }}
        - {name: ROUTES, value: {{ toJson $routes | squote }}}
        {{- end }}
        {{- with dig "limits" "memory" "" ($nats.resources | default dict) }}
        - {name: GOMEMLIMIT, value: "{{ div (mul (include "waystation.bytes" .) 8) 10 }}"}
        {{- end }}
        {{- with $nats.extraEnv }}
        {{- include "waystation.extraEnv" . | nindent 8 }}
        {{- end }}
      ports:
        - {name: client, containerPort: 4222}
        - {name: cluster, containerPort: 6222}
        - {name: monitor, containerPort: 8222}
      resources:
        {{- toYaml $nats.resources | nindent 8 }}
      # Passes once every stream here has caught up, so a roll never takes a second copy away.
      startupProbe:
        httpGet: {path: /healthz, port: monitor}
        periodSeconds: 2
        timeoutSeconds: 5
        failureThreshold: 900
      readinessProbe:
        httpGet: {path: "/healthz?js-server-only=true", port: monitor}
        periodSeconds: 5
        timeoutSeconds: 5
      # After a write error, as from a full disk, a stream stays frozen until the server restarts. Only the full
      # check shows that. In a cluster it also fails during an election, so there it must fail for five minutes.
      livenessProbe:
        httpGet: {path: /healthz, port: monitor}
        periodSeconds: 10
        timeoutSeconds: 5
        failureThreshold: {{ eq (include "waystation.natsMode" .) "cluster" | ternary 30 6 }}
      lifecycle:
        # Lame duck mode: hand over the leaderships, then let the clients go.
        preStop:
          exec: {command: [nats-server, --signal, ldm=1]}
      volumeMounts:
        - {name: config, mountPath: /etc/nats-config, readOnly: true}
        - {name: data, mountPath: /data}
  volumes:
    - name: config
      configMap: {name: {{ $name }}}
{{- end }}
{{- end }}

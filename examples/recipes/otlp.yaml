# Buffers OpenTelemetry data for a collector: /otel/v1/traces is passed on as /v1/traces, and so are metrics and logs.
apiVersion: waystation.dev/v1alpha1
kind: Destination
metadata:
  name: collector
spec:
  url: http://collector.example:4318
  include:
    - cel: path in ['/otel/v1/traces', '/otel/v1/metrics', '/otel/v1/logs']
  request:
    forwardPath: true
    stripPrefix: /otel
  finalStatuses: [400]

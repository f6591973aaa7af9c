apiVersion: waystation.dev/v1alpha1
kind: RouteTest
metadata:
  name: otlp
spec:
  cases:
    - name: traces keep their path, without its prefix
      request: {path: /otel/v1/traces, body: {resourceSpans: []}}
      expect:
        requests:
          collector: {url: "http://collector.example:4318/v1/traces"}
    - name: no other path is passed on
      request: {path: /otel/admin, body: {}}
      expect: {destinations: []}

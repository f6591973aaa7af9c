# Sends logs to Datadog, which takes 1,000 and 5 MB at a time. It ignores a log whose time is over 18 hours ago.
apiVersion: waystation.dev/v1alpha1
kind: Destination
metadata:
  name: datadog
spec:
  url: https://http-intake.logs.datadog.example/api/v2/logs
  auth: {header: {name: DD-API-KEY, secretRef: {name: datadog, key: apiKey}}}
  batch: {format: JSONArray, maxMessages: 1000, maxBytes: 4Mi, maxWait: 1s}
  compression: gzip
  offlineStatuses: [408, 429, 500, 502, 503, 504]
  maxAge: 18h
---
apiVersion: v1
kind: Secret
metadata:
  name: datadog
  labels: {waystation.dev/secret: "true"}
stringData:
  apiKey: replace-me

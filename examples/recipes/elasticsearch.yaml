# Indexes each event under its message's id, so a repeat is harmless. It works for OpenSearch too.
apiVersion: waystation.dev/v1alpha1
kind: Destination
metadata:
  name: elasticsearch
spec:
  url: http://elasticsearch.example:9200/events/_bulk
  auth: {header: {name: Authorization, secretRef: {name: elasticsearch, key: authorization}}}
  batch: {format: Bulk, maxMessages: 500, maxWait: 1s}
  compression: gzip
  finalStatuses: [400]
---
apiVersion: v1
kind: Secret
metadata:
  name: elasticsearch
  labels: {waystation.dev/secret: "true"}
stringData:
  authorization: ApiKey replace-me

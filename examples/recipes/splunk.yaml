# Sends events to the HTTP Event Collector. It keeps the events before a bad one, so search with `dedup message_id`.
apiVersion: waystation.dev/v1alpha1
kind: Destination
metadata:
  name: splunk
spec:
  url: https://splunk.example:8088/services/collector/event
  auth: {header: {name: Authorization, secretRef: {name: splunk, key: authorization}}}
  request:
    json:
      time: ${int(acceptedAt)}
      event: ${body}    # or ${raw}, for lines that are not JSON
      fields: {message_id: "${id}"}
  batch: {format: NDJSON, maxWait: 1s}
  compression: gzip
  finalStatuses: [400]
---
apiVersion: v1
kind: Secret
metadata:
  name: splunk
  labels: {waystation.dev/secret: "true"}
stringData:
  authorization: Splunk replace-me

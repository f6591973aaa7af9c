# Posts a line to a Slack channel for each of the hub's events, such as that a destination is offline.
apiVersion: waystation.dev/v1alpha1
kind: Destination
metadata:
  name: hub-events
spec:
  urlSecretRef: {name: hub-events, key: url}
  hubEvents: true
  request:
    json:
      text: ${body.data.message}
  ordering: {onGiveup: Continue}
  rateLimit: 1
  finalStatuses: [400]
---
apiVersion: v1
kind: Secret
metadata:
  name: hub-events
  labels: {waystation.dev/secret: "true"}
stringData:
  url: https://hooks.slack.example/services/T0000000/B0000000/replace-me

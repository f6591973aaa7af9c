# Posts a line to a Slack channel for each paid order. Whoever knows a webhook's URL can post, so it is a Secret.
apiVersion: waystation.dev/v1alpha1
kind: Destination
metadata:
  name: slack
spec:
  urlSecretRef: {name: slack, key: url}
  include:
    - cel: path == '/orders/paid'
  request:
    json:
      text: "Order ${body.id} was paid: ${body.total} ${body.currency}"
  rateLimit: 1
  finalStatuses: [400]
---
apiVersion: v1
kind: Secret
metadata:
  name: slack
  labels: {waystation.dev/secret: "true"}
stringData:
  url: https://hooks.slack.example/services/T0000000/B0000000/replace-me

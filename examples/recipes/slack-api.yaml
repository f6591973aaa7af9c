# Posts alerts with Slack's Web API, which answers 200 also when it has posted nothing. A stale alert is not posted.
apiVersion: waystation.dev/v1alpha1
kind: Destination
metadata:
  name: slack-api
spec:
  url: https://slack.example/api/chat.postMessage
  auth: {bearer: {secretRef: {name: slack-api, key: token}}}
  request:
    form: {channel: C0123456789, text: "${body.summary}"}
  successWhen: response.body.ok == true
  rateLimit: 1
  maxAge: 1h
---
apiVersion: v1
kind: Secret
metadata:
  name: slack-api
  labels: {waystation.dev/secret: "true"}
stringData:
  token: xoxb-replace-me

# Delivers to an API that takes OAuth2 access tokens. The hub fetches and renews them.
apiVersion: waystation.dev/v1alpha1
kind: Destination
metadata:
  name: crm
spec:
  url: https://crm.example/api/events
  include:
    - cel: path == '/customers'
  auth:
    oauth2:
      tokenUrl: https://login.example/oauth/token
      clientId: waystation
      secretRef: {name: crm, key: clientSecret}
      scopes: [events.write]
  successStatuses: [409]
---
apiVersion: v1
kind: Secret
metadata:
  name: crm
  labels: {waystation.dev/secret: "true"}
stringData:
  clientSecret: replace-me

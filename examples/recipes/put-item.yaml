# Keeps a catalogue up to date: each change to an item becomes PUT /v1/items/{id}.
apiVersion: waystation.dev/v1alpha1
kind: Destination
metadata:
  name: catalogue
spec:
  url: https://catalogue.example/v1
  include:
    - cel: path == '/items'
  request:
    method: PUT
    path: /items/${body.id}
  ordering:
    key: [{json: /id}]
    onGiveup: Continue
  finalStatuses: [400, 404, 422]

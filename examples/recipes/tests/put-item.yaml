apiVersion: waystation.dev/v1alpha1
kind: RouteTest
metadata:
  name: put-item
spec:
  cases:
    - name: an item is put under its id
      request: {path: /items, body: {id: A17, price: 12}}
      expect:
        requests:
          catalogue: {method: PUT, url: "https://catalogue.example/v1/items/A17", json: {price: 12}}

apiVersion: waystation.dev/v1alpha1
kind: RouteTest
metadata:
  name: slack
spec:
  cases:
    - name: a paid order becomes a line
      request: {path: /orders/paid, body: {id: 7, total: 120, currency: EUR}}
      expect:
        requests:
          slack: {json: {text: "Order 7 was paid: 120 EUR"}}
    - name: a new order does not
      request: {path: /orders/new, body: {id: 8}}
      expect: {destinations: []}

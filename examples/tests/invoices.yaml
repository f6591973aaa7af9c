apiVersion: waystation.dev/v1alpha1
kind: RouteTest
metadata:
  name: invoices
spec:
  cases:
    - name: an invoice goes to billing, and is archived
      request: {path: /invoices, body: {id: 7, amount: 120}}
      expect:
        destinations: [archive, billing]
        requests:
          billing: {method: POST, url: "http://127.0.0.1:9102/invoices", json: {amount: 120}}
    - name: anything else is only archived
      request: {path: /orders, body: {id: 8}}
      expect: {destinations: [archive]}
    - name: an empty request is discarded
      request: {path: /invoices}
      expect: {destinations: []}

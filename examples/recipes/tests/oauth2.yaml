apiVersion: waystation.dev/v1alpha1
kind: RouteTest
metadata:
  name: oauth2
spec:
  cases:
    - name: a customer is sent with a token
      request: {path: /customers, body: {id: 7}}
      expect:
        requests:
          crm: {headers: {authorization: "Bearer [redacted]"}, json: {id: 7}}
    - name: nothing else is sent
      request: {path: /orders, body: {id: 7}}
      expect: {destinations: []}

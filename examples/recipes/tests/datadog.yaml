apiVersion: waystation.dev/v1alpha1
kind: RouteTest
metadata:
  name: datadog
spec:
  cases:
    - name: a log is sent in an array, with the API key
      request: {body: {message: started}}
      expect:
        requests:
          datadog: {headers: {dd-api-key: "[redacted]"}, json: [{message: started}]}

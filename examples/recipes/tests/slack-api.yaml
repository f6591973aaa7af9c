apiVersion: waystation.dev/v1alpha1
kind: RouteTest
metadata:
  name: slack-api
spec:
  cases:
    - name: an alert becomes a form
      request: {body: {summary: disk full}}
      expect:
        requests:
          slack-api: {text: channel=C0123456789&text=disk+full}

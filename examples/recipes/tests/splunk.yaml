apiVersion: waystation.dev/v1alpha1
kind: RouteTest
metadata:
  name: splunk
spec:
  cases:
    - name: an event is wrapped, with its time and its id
      request: {body: {level: error}}
      expect:
        requests:
          splunk: {json: {time: 1735689600, event: {level: error}, fields: {message_id: 00000000-0000-7000-8000-000000000001}}}

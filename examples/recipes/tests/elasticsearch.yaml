apiVersion: waystation.dev/v1alpha1
kind: RouteTest
metadata:
  name: elasticsearch
spec:
  cases:
    - name: an event is created under its message's id
      request: {body: {id: 7}}
      expect:
        requests:
          elasticsearch:
            text: |
              {"create":{"_id":"00000000-0000-7000-8000-000000000001"}}
              {"id":7}

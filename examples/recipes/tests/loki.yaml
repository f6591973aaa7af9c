apiVersion: waystation.dev/v1alpha1
kind: RouteTest
metadata:
  name: loki
spec:
  cases:
    - name: a message becomes a line with its time and its id
      request: {body: started}
      expect:
        requests:
          loki:
            json:
              streams:
                - stream: {service_name: waystation}
                  values: [["1735689600000000000", '{"id":"00000000-0000-7000-8000-000000000001","message":"started"}']]

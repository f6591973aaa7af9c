apiVersion: waystation.dev/v1alpha1
kind: RouteTest
metadata:
  name: clickhouse
spec:
  cases:
    - name: an event becomes a row
      request: {body: {id: 7}}
      expect:
        requests:
          clickhouse:
            url: http://clickhouse.example:8123/?query=INSERT%20INTO%20events%20FORMAT%20JSONEachRow
            headers: {content-encoding: gzip}
            text: "{\"id\":7}\n"

# Inserts each event as a row. ClickHouse wants few and large inserts.
apiVersion: waystation.dev/v1alpha1
kind: Destination
metadata:
  name: clickhouse
spec:
  url: http://clickhouse.example:8123/
  request:
    query: {query: INSERT INTO events FORMAT JSONEachRow}
  batch: {format: NDJSON, maxMessages: 1000, maxWait: 1s}
  compression: gzip

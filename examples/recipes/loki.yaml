# Pushes each message as a line. The line has the message's id, since Loki keeps only one of two equal lines with one time.
apiVersion: waystation.dev/v1alpha1
kind: Destination
metadata:
  name: loki
spec:
  url: http://loki.example:3100/loki/api/v1/push
  request:
    json:
      stream: {service_name: waystation}
      values:
        - - ${int(acceptedAt) * 1000 + acceptedAt.getMilliseconds()}000000
          - "${json.encode({'id': id, 'message': raw})}"
  batch: {format: JSONArray, prefix: '{"streams":', suffix: "}", maxWait: 1s}
  compression: gzip
  offlineStatuses: [260, 404, 429, 500, 502, 503, 504]
  finalStatuses: [400]

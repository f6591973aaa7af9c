apiVersion: waystation.dev/v1alpha1
kind: RouteTest
metadata:
  name: hub-events
spec:
  cases:
    - name: an event becomes a line
      request:
        sender: _hub/default
        body: {specversion: "1.0", type: dev.waystation.destination.offline, data: {message: billing is offline}}
      expect:
        requests:
          hub-events: {json: {text: billing is offline}}
    - name: no sender can post one
      request:
        body: {specversion: "1.0", type: dev.waystation.destination.offline, data: {message: forged}}
      expect: {destinations: []}

# `make receivers` listens on both addresses.

# With no filter, a destination gets every message.
apiVersion: waystation.dev/v1alpha1
kind: Destination
metadata:
  name: archive
spec:
  url: http://127.0.0.1:9101/messages
---
# This one gets what is posted to /invoices. Its receiver rejects an invoice that has no positive `amount`.
apiVersion: waystation.dev/v1alpha1
kind: Destination
metadata:
  name: billing
spec:
  url: http://127.0.0.1:9102/invoices
  include:
    - cel: path == '/invoices'

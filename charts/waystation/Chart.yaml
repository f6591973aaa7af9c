apiVersion: v2
name: waystation
description: A store-and-forward HTTP dispatch hub on NATS JetStream
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.30.0-0"
keywords: [webhooks, dispatch, queue, nats]

# Written by scripts/sync-crds.sh. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: dispatchsettings.waystation.dev
spec:
  group: waystation.dev
  names:
    categories:
    - waystation
    kind: DispatchSettings
    plural: dispatchsettings
    singular: dispatchsettings
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.hubName
      name: Hub
      type: string
    - jsonPath: .status.held
      name: Held
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The settings of a Waystation hub. Only the one named `default` in the hub's namespace counts.
        properties:
          spec:
            description: The hub's settings, and the defaults for its destinations.
            properties:
              deadLetterRetention:
                description: 'How long dead letters are kept. 0 discards a message when it is given up. Default: 14d.'
                minimum: 0.0
                pattern: ^([0-9]+(\.[0-9]{1,3})?|([0-9]+\.(2[0-3]|[01]?[0-9])|[0-9]+):[0-5]?[0-9](:[0-5]?[0-9](\.[0-9]{1,3})?)?|([0-9]+(\.[0-9]{1,3})?(d|h|ms|m|s))+)$
                x-kubernetes-preserve-unknown-fields: true
              discardEmptyMessages:
                description: 'Whether a message with no body is discarded. Default: true.'
                nullable: true
                type: boolean
              dispatchFromEndpoint:
                description: 'When false, new messages are held in the endpoint queue. Default: true.'
                nullable: true
                type: boolean
              dispatcher:
                description: The parameters of every worker.
                properties:
                  allowedConsecutiveFailures:
                    description: 'This many internal failures in a row rebuild the worker. 0 is never. Default: 2.'
                    format: int32
                    minimum: 0.0
                    nullable: true
                    type: integer
                  dispatchListMultiplier:
                    description: 'At most `handlers` times this many messages are claimed at once. Default: 10.'
                    format: int32
                    maximum: 1000.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  handlers:
                    description: 'Requests in flight, for the whole hub. Default: 32.'
                    format: int32
                    maximum: 4096.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  maxPingInterval:
                    description: |-
                      The longest wait between `Backoff` probes, and the longest `Retry-After` honoured. It needs a unit.
                      Default: 1h.
                    nullable: true
                    pattern: ^(([0-9]+\.(2[0-3]|[01]?[0-9])|[0-9]+):[0-5]?[0-9](:[0-5]?[0-9](\.[0-9]{1,3})?)?|([0-9]+(\.[0-9]{1,3})?(d|h|ms|m|s))+)$
                    type: string
                  maxQueueSize:
                    description: 'At most this many messages are kept in memory. Default: 1000.'
                    format: int32
                    maximum: 100000.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  memoryQueueRefreshRate:
                    description: 'After this many attempts, messages not yet started are dropped from memory and read again. Default: 0, never.'
                    format: int32
                    minimum: 0.0
                    nullable: true
                    type: integer
                  offlineProbe:
                    description: |-
                      How an offline destination is probed. `Fixed`, the default: every `offlineRetry`. `Backoff`: after the
                      number of attempts times `pingRate` per cent of `scanInterval`.
                    enum:
                    - Fixed
                    - Backoff
                    - null
                    nullable: true
                    type: string
                  pingRate:
                    description: 'The step of `Backoff` probing, in per cent of `scanInterval`. Default: 150.'
                    format: int32
                    maximum: 100000.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  recycleCount:
                    description: 'After this many attempts the worker is rebuilt, connections included. Default: 0, never.'
                    format: int32
                    minimum: 0.0
                    nullable: true
                    type: integer
                  restartPeriod:
                    description: 'Work started by a pod that has gone silent restarts elsewhere after this. From 2s to 3540s. Default: 10s.'
                    minimum: 0.0
                    pattern: ^([0-9]+(\.[0-9]{1,3})?|([0-9]+\.(2[0-3]|[01]?[0-9])|[0-9]+):[0-5]?[0-9](:[0-5]?[0-9](\.[0-9]{1,3})?)?|([0-9]+(\.[0-9]{1,3})?(d|h|ms|m|s))+)$
                    x-kubernetes-preserve-unknown-fields: true
                  scanInterval:
                    description: 'How often a worker looks for work and config that it was not told of. At least 100ms. Default: 15s.'
                    minimum: 0.0
                    pattern: ^([0-9]+(\.[0-9]{1,3})?|([0-9]+\.(2[0-3]|[01]?[0-9])|[0-9]+):[0-5]?[0-9](:[0-5]?[0-9](\.[0-9]{1,3})?)?|([0-9]+(\.[0-9]{1,3})?(d|h|ms|m|s))+)$
                    x-kubernetes-preserve-unknown-fields: true
                  stallTimeout:
                    description: 'A worker with work due and no request running for this long starts afresh. At least 1s. Default: 150s.'
                    minimum: 0.0
                    pattern: ^([0-9]+(\.[0-9]{1,3})?|([0-9]+\.(2[0-3]|[01]?[0-9])|[0-9]+):[0-5]?[0-9](:[0-5]?[0-9](\.[0-9]{1,3})?)?|([0-9]+(\.[0-9]{1,3})?(d|h|ms|m|s))+)$
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              egress:
                description: Which addresses may be dialled.
                properties:
                  allow:
                    description: CIDRs that are allowed even if denied.
                    items:
                      pattern: ^[0-9A-Fa-f]*[.:][0-9A-Fa-f.:]+(/[0-9]{1,3})?$
                      type: string
                    maxItems: 256
                    type: array
                  audiences:
                    description: 'The audiences for which Destinations may get tokens of their ServiceAccounts. Default: none.'
                    items:
                      maxLength: 256
                      minLength: 1
                      type: string
                    maxItems: 256
                    type: array
                  deny:
                    description: CIDRs that are denied, besides link-local and cloud metadata addresses.
                    items:
                      pattern: ^[0-9A-Fa-f]*[.:][0-9A-Fa-f.:]+(/[0-9]{1,3})?$
                      type: string
                    maxItems: 256
                    type: array
                type: object
              endpointQueueSize:
                description: 'The size of the endpoint queue. Default: elastic.'
                minimum: 1.0
                nullable: true
                pattern: ^[0-9]+(\.[0-9]{1,3})?([KMGT]i|[kMGT])?$
                x-kubernetes-int-or-string: true
              errorBackoff:
                description: |-
                  Up to 8 earlier delays before `errorRetry` applies, such as `[5s, 1m, 10m]`. Default: `[5s, 1m, 10m, 1h]`,
                  or none if `errorRetry` is set.
                items:
                  minimum: 0.0
                  pattern: ^([0-9]+(\.[0-9]{1,3})?|([0-9]+\.(2[0-3]|[01]?[0-9])|[0-9]+):[0-5]?[0-9](:[0-5]?[0-9](\.[0-9]{1,3})?)?|([0-9]+(\.[0-9]{1,3})?(d|h|ms|m|s))+)$
                  x-kubernetes-preserve-unknown-fields: true
                maxItems: 8
                nullable: true
                type: array
              errorGiveup:
                description: 'A message that is still rejected this long after its first error becomes a dead letter. Default: 7d.'
                minimum: 0.0
                pattern: ^([0-9]+(\.[0-9]{1,3})?|([0-9]+\.(2[0-3]|[01]?[0-9])|[0-9]+):[0-5]?[0-9](:[0-5]?[0-9](\.[0-9]{1,3})?)?|([0-9]+(\.[0-9]{1,3})?(d|h|ms|m|s))+)$
                x-kubernetes-preserve-unknown-fields: true
              errorRetry:
                description: 'How often a rejected message is retried. Default: 6h.'
                minimum: 0.0
                pattern: ^([0-9]+(\.[0-9]{1,3})?|([0-9]+\.(2[0-3]|[01]?[0-9])|[0-9]+):[0-5]?[0-9](:[0-5]?[0-9](\.[0-9]{1,3})?)?|([0-9]+(\.[0-9]{1,3})?(d|h|ms|m|s))+)$
                x-kubernetes-preserve-unknown-fields: true
              history:
                description: What is remembered of each message.
                properties:
                  bodies:
                    description: 'Whether headers and bodies are kept too, which `resend` and `history --cel` need. Default: false.'
                    nullable: true
                    type: boolean
                  fields:
                    additionalProperties:
                      description: |-
                        Where to find a value in a message. Give one of `header`, `query`, `json`, `form`, `xml`, `cel` and `field`, or
                        `form` with `json`.
                      properties:
                        cel:
                          description: A CEL expression that gives a text, such as `ce.source + ' ' + ce.id`. It has the variables of a filter.
                          maxLength: 4096
                          minLength: 1
                          nullable: true
                          type: string
                        field:
                          description: The message's `company` or `application`. Not allowed in the sources of those two.
                          enum:
                          - company
                          - application
                          - null
                          nullable: true
                          type: string
                        form:
                          description: A field of a URL-encoded form, or a text field of a multipart one.
                          maxLength: 256
                          minLength: 1
                          nullable: true
                          type: string
                        header:
                          description: A request header's name.
                          maxLength: 256
                          nullable: true
                          pattern: ^[-!#$%&'*+.^_`|~0-9A-Za-z]+$
                          type: string
                        json:
                          description: A JSON pointer into the body, or into the `form` field, such as `/app/id`.
                          maxLength: 256
                          nullable: true
                          pattern: ^(/.*)?$
                          type: string
                        query:
                          description: A query parameter's name.
                          maxLength: 256
                          minLength: 1
                          nullable: true
                          type: string
                        xml:
                          description: The end of an XML element's path, by local names, such as `Business/CompanyId`.
                          maxLength: 256
                          minLength: 1
                          nullable: true
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: give exactly one of header, query, json, form, xml, cel and field, or form with json
                        rule: '[has(self.header), has(self.query), has(self.json) || has(self.form), has(self.xml), has(self.cel), has(self.field)].exists_one(x, x)'
                    description: 'Up to 8 values to keep for searching, by name, such as `order: {json: /order/id}`.'
                    maxProperties: 8
                    type: object
                  retention:
                    description: 'How long entries are kept. 0 turns history off, and erases it. Default: 7d.'
                    minimum: 0.0
                    pattern: ^([0-9]+(\.[0-9]{1,3})?|([0-9]+\.(2[0-3]|[01]?[0-9])|[0-9]+):[0-5]?[0-9](:[0-5]?[0-9](\.[0-9]{1,3})?)?|([0-9]+(\.[0-9]{1,3})?(d|h|ms|m|s))+)$
                    x-kubernetes-preserve-unknown-fields: true
                  size:
                    description: |-
                      The disk that history reserves in NATS. The oldest entries go first. Default: 2Gi, or a tenth of the pool if
                      that is less.
                    minimum: 1.0
                    nullable: true
                    pattern: ^[0-9]+(\.[0-9]{1,3})?([KMGT]i|[kMGT])?$
                    x-kubernetes-int-or-string: true
                type: object
              hubName:
                description: 'The hub''s name in `Via`. Default: generated once for the installation.'
                maxLength: 63
                nullable: true
                pattern: ^[A-Za-z0-9][-A-Za-z0-9._]*$
                type: string
              ingest:
                description: How messages are accepted.
                properties:
                  allowedOrigins:
                    description: 'Origins whose pages may post from a browser, such as `https://app.example.com`, or `*`. Default: none.'
                    items:
                      maxLength: 256
                      minLength: 1
                      type: string
                    maxItems: 100
                    type: array
                  application:
                    description: Where to find a message's application, in place of the built-in sources. The first with a value wins.
                    items:
                      description: |-
                        Where to find a value in a message. Give one of `header`, `query`, `json`, `form`, `xml`, `cel` and `field`, or
                        `form` with `json`.
                      properties:
                        cel:
                          description: A CEL expression that gives a text, such as `ce.source + ' ' + ce.id`. It has the variables of a filter.
                          maxLength: 4096
                          minLength: 1
                          nullable: true
                          type: string
                        field:
                          description: The message's `company` or `application`. Not allowed in the sources of those two.
                          enum:
                          - company
                          - application
                          - null
                          nullable: true
                          type: string
                        form:
                          description: A field of a URL-encoded form, or a text field of a multipart one.
                          maxLength: 256
                          minLength: 1
                          nullable: true
                          type: string
                        header:
                          description: A request header's name.
                          maxLength: 256
                          nullable: true
                          pattern: ^[-!#$%&'*+.^_`|~0-9A-Za-z]+$
                          type: string
                        json:
                          description: A JSON pointer into the body, or into the `form` field, such as `/app/id`.
                          maxLength: 256
                          nullable: true
                          pattern: ^(/.*)?$
                          type: string
                        query:
                          description: A query parameter's name.
                          maxLength: 256
                          minLength: 1
                          nullable: true
                          type: string
                        xml:
                          description: The end of an XML element's path, by local names, such as `Business/CompanyId`.
                          maxLength: 256
                          minLength: 1
                          nullable: true
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: give exactly one of header, query, json, form, xml, cel and field, or form with json
                        rule: '[has(self.header), has(self.query), has(self.json) || has(self.form), has(self.xml), has(self.cel), has(self.field)].exists_one(x, x)'
                    maxItems: 8
                    type: array
                  company:
                    description: Where to find a message's company, in place of the built-in sources. The first with a value wins.
                    items:
                      description: |-
                        Where to find a value in a message. Give one of `header`, `query`, `json`, `form`, `xml`, `cel` and `field`, or
                        `form` with `json`.
                      properties:
                        cel:
                          description: A CEL expression that gives a text, such as `ce.source + ' ' + ce.id`. It has the variables of a filter.
                          maxLength: 4096
                          minLength: 1
                          nullable: true
                          type: string
                        field:
                          description: The message's `company` or `application`. Not allowed in the sources of those two.
                          enum:
                          - company
                          - application
                          - null
                          nullable: true
                          type: string
                        form:
                          description: A field of a URL-encoded form, or a text field of a multipart one.
                          maxLength: 256
                          minLength: 1
                          nullable: true
                          type: string
                        header:
                          description: A request header's name.
                          maxLength: 256
                          nullable: true
                          pattern: ^[-!#$%&'*+.^_`|~0-9A-Za-z]+$
                          type: string
                        json:
                          description: A JSON pointer into the body, or into the `form` field, such as `/app/id`.
                          maxLength: 256
                          nullable: true
                          pattern: ^(/.*)?$
                          type: string
                        query:
                          description: A query parameter's name.
                          maxLength: 256
                          minLength: 1
                          nullable: true
                          type: string
                        xml:
                          description: The end of an XML element's path, by local names, such as `Business/CompanyId`.
                          maxLength: 256
                          minLength: 1
                          nullable: true
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: give exactly one of header, query, json, form, xml, cel and field, or form with json
                        rule: '[has(self.header), has(self.query), has(self.json) || has(self.form), has(self.xml), has(self.cel), has(self.field)].exists_one(x, x)'
                    maxItems: 8
                    type: array
                  idempotencyKey:
                    description: |-
                      Where to find a sender's idempotency key. The first source with a value wins, and an empty list turns keys
                      off. Default: the header `Idempotency-Key`.
                    items:
                      description: |-
                        Where to find a value in a message. Give one of `header`, `query`, `json`, `form`, `xml`, `cel` and `field`, or
                        `form` with `json`.
                      properties:
                        cel:
                          description: A CEL expression that gives a text, such as `ce.source + ' ' + ce.id`. It has the variables of a filter.
                          maxLength: 4096
                          minLength: 1
                          nullable: true
                          type: string
                        field:
                          description: The message's `company` or `application`. Not allowed in the sources of those two.
                          enum:
                          - company
                          - application
                          - null
                          nullable: true
                          type: string
                        form:
                          description: A field of a URL-encoded form, or a text field of a multipart one.
                          maxLength: 256
                          minLength: 1
                          nullable: true
                          type: string
                        header:
                          description: A request header's name.
                          maxLength: 256
                          nullable: true
                          pattern: ^[-!#$%&'*+.^_`|~0-9A-Za-z]+$
                          type: string
                        json:
                          description: A JSON pointer into the body, or into the `form` field, such as `/app/id`.
                          maxLength: 256
                          nullable: true
                          pattern: ^(/.*)?$
                          type: string
                        query:
                          description: A query parameter's name.
                          maxLength: 256
                          minLength: 1
                          nullable: true
                          type: string
                        xml:
                          description: The end of an XML element's path, by local names, such as `Business/CompanyId`.
                          maxLength: 256
                          minLength: 1
                          nullable: true
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: give exactly one of header, query, json, form, xml, cel and field, or form with json
                        rule: '[has(self.header), has(self.query), has(self.json) || has(self.form), has(self.xml), has(self.cel), has(self.field)].exists_one(x, x)'
                    maxItems: 8
                    nullable: true
                    type: array
                  idempotencyWindow:
                    description: 'How long a key is remembered, up to 24h. 0 suppresses no repeats. Default: 10m.'
                    minimum: 0.0
                    pattern: ^([0-9]+(\.[0-9]{1,3})?|([0-9]+\.(2[0-3]|[01]?[0-9])|[0-9]+):[0-5]?[0-9](:[0-5]?[0-9](\.[0-9]{1,3})?)?|([0-9]+(\.[0-9]{1,3})?(d|h|ms|m|s))+)$
                    x-kubernetes-preserve-unknown-fields: true
                  keepHeaders:
                    description: |-
                      Headers to store although their names look like credentials, such as `X-Api-Key`. A name may end in `*`.
                      Default: none.
                    items:
                      maxLength: 256
                      pattern: ^[-!#$%&'*+.^_`|~0-9A-Za-z]+$
                      type: string
                    maxItems: 32
                    type: array
                  maxBodySize:
                    description: 'The largest body accepted, up to 32Mi. Default: 4Mi.'
                    minimum: 1.0
                    nullable: true
                    pattern: ^[0-9]+(\.[0-9]{1,3})?([KMGT]i|[kMGT])?$
                    x-kubernetes-int-or-string: true
                  response:
                    description: 'The answer to an accepted message, unless its sender has its own. Default: 202, with JSON that has the id.'
                    nullable: true
                    properties:
                      body:
                        description: |-
                          A fixed body of up to 4 KiB. Default: JSON with the message's id, or nothing if `contentType` is set or the
                          scheme is `Slack`.
                        maxLength: 4096
                        nullable: true
                        type: string
                      contentType:
                        description: 'The type of `body`. Default: `text/plain; charset=utf-8`.'
                        maxLength: 256
                        minLength: 1
                        nullable: true
                        type: string
                      status:
                        description: '200, 202 or 204. Default: 202, or 200 if the sender''s provider asks for that.'
                        enum:
                        - 200
                        - 202
                        - 204
                        format: int32
                        nullable: true
                        type: integer
                    type: object
                  senders:
                    description: Who may post. With none listed, anyone may.
                    items:
                      description: A sender that may post.
                      properties:
                        hmac:
                          description: How requests are signed. The scheme `HMAC` needs it.
                          nullable: true
                          properties:
                            algorithm:
                              description: 'The hash function. Default: `SHA256`.'
                              enum:
                              - SHA1
                              - SHA256
                              - SHA512
                              - null
                              nullable: true
                              type: string
                            encoding:
                              description: 'How the signature is written. Default: `Hex`.'
                              enum:
                              - Hex
                              - Base64
                              - null
                              nullable: true
                              type: string
                            header:
                              description: The header that holds the signature, or several with commas, semicolons or spaces between them.
                              maxLength: 256
                              pattern: ^[-!#$%&'*+.^_`|~0-9A-Za-z]+$
                              type: string
                            keyEncoding:
                              description: 'How the key is written in its Secret. `Base64` is decoded before use. Default: `Text`.'
                              enum:
                              - Text
                              - Base64
                              - null
                              nullable: true
                              type: string
                            prefix:
                              description: 'The text before the signature in that header, such as `sha256=`. Default: none.'
                              maxLength: 256
                              nullable: true
                              type: string
                            signed:
                              description: 'The text that is signed, in which `{body}` and `{timestamp}` stand for those. Default: `{body}`.'
                              maxLength: 256
                              nullable: true
                              type: string
                            timestampHeader:
                              description: |-
                                The header that holds `{timestamp}`, in seconds or milliseconds since 1970 or as in RFC 3339. It must be within
                                five minutes of now.
                              maxLength: 256
                              nullable: true
                              pattern: ^[-!#$%&'*+.^_`|~0-9A-Za-z]+$
                              type: string
                          required:
                          - header
                          type: object
                        idempotencyKey:
                          description: |-
                            Where to find this sender's idempotency key. An empty list turns keys off. Default: the provider's own if it
                            has defaults, and otherwise `ingest.idempotencyKey`.
                          items:
                            description: |-
                              Where to find a value in a message. Give one of `header`, `query`, `json`, `form`, `xml`, `cel` and `field`, or
                              `form` with `json`.
                            properties:
                              cel:
                                description: A CEL expression that gives a text, such as `ce.source + ' ' + ce.id`. It has the variables of a filter.
                                maxLength: 4096
                                minLength: 1
                                nullable: true
                                type: string
                              field:
                                description: The message's `company` or `application`. Not allowed in the sources of those two.
                                enum:
                                - company
                                - application
                                - null
                                nullable: true
                                type: string
                              form:
                                description: A field of a URL-encoded form, or a text field of a multipart one.
                                maxLength: 256
                                minLength: 1
                                nullable: true
                                type: string
                              header:
                                description: A request header's name.
                                maxLength: 256
                                nullable: true
                                pattern: ^[-!#$%&'*+.^_`|~0-9A-Za-z]+$
                                type: string
                              json:
                                description: A JSON pointer into the body, or into the `form` field, such as `/app/id`.
                                maxLength: 256
                                nullable: true
                                pattern: ^(/.*)?$
                                type: string
                              query:
                                description: A query parameter's name.
                                maxLength: 256
                                minLength: 1
                                nullable: true
                                type: string
                              xml:
                                description: The end of an XML element's path, by local names, such as `Business/CompanyId`.
                                maxLength: 256
                                minLength: 1
                                nullable: true
                                type: string
                            type: object
                            x-kubernetes-validations:
                            - message: give exactly one of header, query, json, form, xml, cel and field, or form with json
                              rule: '[has(self.header), has(self.query), has(self.json) || has(self.form), has(self.xml), has(self.cel), has(self.field)].exists_one(x, x)'
                          maxItems: 8
                          nullable: true
                          type: array
                        jwt:
                          description: Whose tokens are taken. The scheme `JWT` needs it.
                          nullable: true
                          properties:
                            audience:
                              description: The tokens' `aud`.
                              maxLength: 256
                              minLength: 1
                              type: string
                            claims:
                              additionalProperties:
                                items:
                                  type: string
                                type: array
                              description: Who the caller is. A token must have each of these claims, with one of the values that are listed for it.
                              maxProperties: 8
                              minProperties: 1
                              type: object
                            issuer:
                              description: The tokens' `iss`.
                              maxLength: 256
                              minLength: 1
                              type: string
                            jwksUrl:
                              description: 'Where the issuer''s keys are. Default: the `jwks_uri` of its OpenID discovery document.'
                              maxLength: 2048
                              nullable: true
                              pattern: ^https?://
                              type: string
                          required:
                          - audience
                          - claims
                          - issuer
                          type: object
                        methods:
                          description: 'The methods that the sender may use. Default: `[POST]`.'
                          items:
                            description: A method that a sender may use.
                            enum:
                            - POST
                            - PUT
                            - PATCH
                            - DELETE
                            type: string
                          maxItems: 4
                          minItems: 1
                          nullable: true
                          type: array
                        name:
                          description: The name that filters see as `sender`, and destinations as `Waystation-Sender`.
                          maxLength: 63
                          pattern: ^[A-Za-z0-9][-A-Za-z0-9._]*$
                          type: string
                        path:
                          description: |-
                            This path and those below it belong to the sender, and it may post nowhere else. `None`, `Meta`,
                            `Mailgun` and `MicrosoftGraph` need one. Default: every path that belongs to no other sender.
                          maxLength: 256
                          nullable: true
                          pattern: ^/
                          type: string
                        publicUrl:
                          description: |-
                            The URL at which Twilio reaches the hub, without the sender's path, such as `https://hub.example`. The scheme
                            `Twilio` needs it.
                          maxLength: 256
                          nullable: true
                          pattern: ^https?://
                          type: string
                        response:
                          description: |-
                            The answer to this sender's accepted messages. Default: the provider's own if it has defaults, and otherwise
                            `ingest.response`.
                          nullable: true
                          properties:
                            body:
                              description: |-
                                A fixed body of up to 4 KiB. Default: JSON with the message's id, or nothing if `contentType` is set or the
                                scheme is `Slack`.
                              maxLength: 4096
                              nullable: true
                              type: string
                            contentType:
                              description: 'The type of `body`. Default: `text/plain; charset=utf-8`.'
                              maxLength: 256
                              minLength: 1
                              nullable: true
                              type: string
                            status:
                              description: '200, 202 or 204. Default: 202, or 200 if the sender''s provider asks for that.'
                              enum:
                              - 200
                              - 202
                              - 204
                              format: int32
                              nullable: true
                              type: integer
                          type: object
                        scheme:
                          description: How the sender proves who it is.
                          enum:
                          - Bearer
                          - GitHub
                          - Stripe
                          - StandardWebhooks
                          - None
                          - Token
                          - Basic
                          - HMAC
                          - Slack
                          - Shopify
                          - GitLab
                          - Zoom
                          - Meta
                          - JWT
                          - ServiceAccount
                          - Twilio
                          - Paddle
                          - Mailgun
                          - SendGrid
                          - Discord
                          - MicrosoftGraph
                          type: string
                        secretRefs:
                          description: |-
                            The sender's tokens, passwords, signing secrets or public keys. Any of them will do. Every scheme but `None`,
                            `JWT` and `ServiceAccount` needs one.
                          items:
                            description: |-
                              One entry of a Secret in the resource's own namespace. In a cluster the Secret needs the label
                              `waystation.dev/secret: "true"`.
                            properties:
                              key:
                                description: The entry's key.
                                maxLength: 253
                                minLength: 1
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                minLength: 1
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          maxItems: 8
                          minItems: 1
                          type: array
                        serviceAccounts:
                          description: |-
                            The ServiceAccounts that may post, each as `namespace/name`, with a token for the audience `waystation-ingest`.
                            The scheme `ServiceAccount` needs it.
                          items:
                            maxLength: 317
                            pattern: ^[-a-z0-9]+/[-a-z0-9.]+$
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                        split:
                          description: 'Makes a message of each item in a request. Default: a request is one message.'
                          nullable: true
                          properties:
                            array:
                              description: A JSON pointer to the array of items, such as `/events`. `""` is the whole body.
                              maxLength: 256
                              nullable: true
                              pattern: ^(/|$)
                              type: string
                            lines:
                              description: Each line that is not blank is an item.
                              nullable: true
                              type: boolean
                          type: object
                          x-kubernetes-validations:
                          - message: give exactly one of lines and array
                            rule: has(self.lines) != has(self.array)
                          - message: lines can only be true
                            rule: '!has(self.lines) || self.lines'
                        token:
                          description: Where the token is. The scheme `Token` needs it.
                          nullable: true
                          properties:
                            header:
                              description: The header whose whole value is the token.
                              maxLength: 256
                              nullable: true
                              pattern: ^[-!#$%&'*+.^_`|~0-9A-Za-z]+$
                              type: string
                            query:
                              description: The query parameter whose value is the token.
                              maxLength: 256
                              minLength: 1
                              nullable: true
                              type: string
                          type: object
                          x-kubernetes-validations:
                          - message: give exactly one of header and query
                            rule: has(self.header) != has(self.query)
                        username:
                          description: The user's name. The scheme `Basic` needs it.
                          maxLength: 256
                          minLength: 1
                          nullable: true
                          type: string
                        verifyTokenRef:
                          description: The verify token that Meta sends with its challenge. The scheme `Meta` needs it.
                          nullable: true
                          properties:
                            key:
                              description: The entry's key.
                              maxLength: 253
                              minLength: 1
                              type: string
                            name:
                              description: The Secret's name.
                              maxLength: 253
                              minLength: 1
                              type: string
                          required:
                          - key
                          - name
                          type: object
                      required:
                      - name
                      - scheme
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .secretRefs
                        message: None, JWT and ServiceAccount take no secretRefs, and every other scheme needs them
                        rule: has(self.secretRefs) != (self.scheme in ['None', 'JWT', 'ServiceAccount'])
                      - fieldPath: .path
                        message: the schemes None, Meta, Mailgun and MicrosoftGraph need a path
                        rule: has(self.path) || !(self.scheme in ['None', 'Meta', 'Mailgun', 'MicrosoftGraph'])
                    maxItems: 100
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                type: object
              loopLimit:
                description: 'A message whose `Via` names this hub more often than this is discarded. Default: 2.'
                format: int32
                minimum: 0.0
                nullable: true
                type: integer
              offlineRetry:
                description: 'How often an offline destination is probed. Default: after 1s, 2s, 4s and so on, up to every 60s.'
                minimum: 0.0
                pattern: ^([0-9]+(\.[0-9]{1,3})?|([0-9]+\.(2[0-3]|[01]?[0-9])|[0-9]+):[0-5]?[0-9](:[0-5]?[0-9](\.[0-9]{1,3})?)?|([0-9]+(\.[0-9]{1,3})?(d|h|ms|m|s))+)$
                x-kubernetes-preserve-unknown-fields: true
              storage:
                description: The queue sizes of each destination that sets none.
                properties:
                  deadLetters:
                    description: 'The space for dead letters. Default: elastic.'
                    minimum: 1.0
                    nullable: true
                    pattern: ^[0-9]+(\.[0-9]{1,3})?([KMGT]i|[kMGT])?$
                    x-kubernetes-int-or-string: true
                  queue:
                    description: 'The size of the queue. Default: elastic.'
                    minimum: 1.0
                    nullable: true
                    pattern: ^[0-9]+(\.[0-9]{1,3})?([KMGT]i|[kMGT])?$
                    x-kubernetes-int-or-string: true
                  retry:
                    description: 'The size of the retry queue. Default: elastic.'
                    minimum: 1.0
                    nullable: true
                    pattern: ^[0-9]+(\.[0-9]{1,3})?([KMGT]i|[kMGT])?$
                    x-kubernetes-int-or-string: true
                  whenFull:
                    description: |-
                      What a full queue does to a new message. `Reject`, the default, answers 503 and so refuses it for every
                      destination that it matches. `Drop` drops and counts this destination's copy.
                    enum:
                    - Reject
                    - Drop
                    - null
                    nullable: true
                    type: string
                type: object
              storagePool:
                description: |-
                  The disk that the hub may use in NATS, counting one copy of each message. Default: what the chart's volumes or
                  the disk under `run` hold, or else the limit of NATS's account.
                minimum: 1.0
                nullable: true
                pattern: ^[0-9]+(\.[0-9]{1,3})?([KMGT]i|[kMGT])?$
                x-kubernetes-int-or-string: true
              tenants:
                description: What each watched namespace is given. In a cluster, one that no entry covers can put no Destination in force.
                items:
                  description: The limits of the Destinations in one namespace.
                  properties:
                    destinations:
                      description: 'The most Destinations that it may have. Default: no limit.'
                      format: int32
                      minimum: 0.0
                      nullable: true
                      type: integer
                    egress:
                      description: Which addresses its Destinations may reach, besides public ones and its own Services.
                      properties:
                        allow:
                          description: CIDRs that it may reach, unless the hub's own `egress` denies them.
                          items:
                            pattern: ^[0-9A-Fa-f]*[.:][0-9A-Fa-f.:]+(/[0-9]{1,3})?$
                            type: string
                          maxItems: 256
                          type: array
                      type: object
                    namespace:
                      description: The namespace, or `*` for each watched namespace that has no entry of its own. It cannot be the hub's own.
                      maxLength: 63
                      pattern: ^(\*|[a-z0-9]([-a-z0-9]*[a-z0-9])?)$
                      type: string
                    senders:
                      description: The senders whose messages its Destinations are offered. `["*"]` is everyone, and an empty list is nobody.
                      items:
                        maxLength: 63
                        minLength: 1
                        type: string
                      maxItems: 100
                      nullable: true
                      type: array
                    storage:
                      description: 'The most that all its queues may hold or reserve together. Default: no limit of its own.'
                      minimum: 1.0
                      nullable: true
                      pattern: ^[0-9]+(\.[0-9]{1,3})?([KMGT]i|[kMGT])?$
                      x-kubernetes-int-or-string: true
                    whenFull:
                      description: |-
                        What a full queue does to a new message, whatever its Destinations say. `Drop` drops and counts
                        that destination's copy. `Reject` answers 503, and so refuses the message for every destination.
                      enum:
                      - Reject
                      - Drop
                      - null
                      nullable: true
                      type: string
                  required:
                  - namespace
                  - senders
                  - whenFull
                  type: object
                maxItems: 1000
                type: array
                x-kubernetes-list-map-keys:
                - namespace
                x-kubernetes-list-type: map
            type: object
          status:
            description: What the operator reports on the settings.
            nullable: true
            properties:
              conditions:
                description: '`Ready` (every ingest pod runs these settings), `Reconciling`, `Stalled` and `Degraded`.'
                items:
                  description: Condition contains details for one aspect of the current state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: lastTransitionTime is the last time the condition transitioned from one status to another. This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: message is a human readable message indicating details about the transition. This may be an empty string.
                      type: string
                    observedGeneration:
                      description: observedGeneration represents the .metadata.generation that the condition was set based upon. For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date with respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating the reason for the condition's last transition. Producers of specific condition types may define expected values and meanings for this field, and whether the values are considered a guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              held:
                description: Messages in the endpoint queue.
                format: int64
                nullable: true
                type: integer
              hubName:
                description: The hub's name in `Via`.
                nullable: true
                type: string
              maxBodySize:
                description: The body limit in force, in bytes. NATS's `max_payload` can lower it.
                format: int64
                nullable: true
                type: integer
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                nullable: true
                type: integer
              orphanedQueues:
                description: Queues that hold messages and have no resource. The first 100 are listed.
                items:
                  description: The queues of a destination that no longer has a resource.
                  properties:
                    deadLetters:
                      description: Dead letters.
                      format: int64
                      type: integer
                    id:
                      description: The id that would adopt them.
                      type: string
                    namespace:
                      description: The namespace that may adopt them.
                      type: string
                    queued:
                      description: Messages in the queue.
                      format: int64
                      type: integer
                    retrying:
                      description: Messages in the retry queue.
                      format: int64
                      type: integer
                  required:
                  - deadLetters
                  - id
                  - namespace
                  - queued
                  - retrying
                  type: object
                type: array
              releaseBlockedBy:
                description: The destination whose full queue stops the release of held messages.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: DispatchSettings
        type: object
    served: true
    storage: true
    subresources:
      status: {}

# Written by scripts/sync-crds.sh. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: destinations.waystation.dev
spec:
  group: waystation.dev
  names:
    categories:
    - waystation
    kind: Destination
    plural: destinations
    singular: destination
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.id
      name: Id
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.queued
      name: Queued
      type: integer
    - jsonPath: .status.retrying
      name: Retrying
      type: integer
    - jsonPath: .status.deadLetters
      name: Dead
      type: integer
    - jsonPath: .status.owner
      name: Owner
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: An HTTP endpoint that gets a copy of every message that its filter matches.
        properties:
          spec:
            description: Where to deliver, which messages, and how.
            properties:
              auth:
                description: The credentials to send.
                nullable: true
                properties:
                  aws:
                    description: Signs each request with AWS Signature Version 4.
                    nullable: true
                    properties:
                      region:
                        description: The region, such as `eu-north-1`.
                        maxLength: 64
                        minLength: 1
                        type: string
                      roleArn:
                        description: The role to assume.
                        maxLength: 1024
                        minLength: 1
                        nullable: true
                        type: string
                      secretRef:
                        description: A Secret with the entries `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`, and perhaps `AWS_SESSION_TOKEN`.
                        nullable: true
                        properties:
                          name:
                            description: Its name.
                            maxLength: 253
                            minLength: 1
                            type: string
                        required:
                        - name
                        type: object
                      service:
                        description: The service's signing name, such as `sqs`, `s3` or `execute-api`.
                        maxLength: 64
                        minLength: 1
                        type: string
                      serviceAccount:
                        description: The ServiceAccount that the role trusts. The settings' `egress.audiences` must list `sts.amazonaws.com`.
                        nullable: true
                        properties:
                          name:
                            description: Its name.
                            maxLength: 253
                            minLength: 1
                            type: string
                        required:
                        - name
                        type: object
                    required:
                    - region
                    - service
                    type: object
                    x-kubernetes-validations:
                    - message: give secretRef, or else roleArn and serviceAccount
                      rule: has(self.secretRef) != has(self.roleArn) && has(self.roleArn) == has(self.serviceAccount)
                  basic:
                    description: 'Sends `Authorization: Basic`.'
                    nullable: true
                    properties:
                      secretRef:
                        description: The password.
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
                      username:
                        description: The user's name.
                        maxLength: 256
                        type: string
                    required:
                    - secretRef
                    - username
                    type: object
                  bearer:
                    description: 'Sends `Authorization: Bearer`.'
                    nullable: true
                    properties:
                      secretRef:
                        description: The token.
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
                    - secretRef
                    type: object
                  header:
                    description: Sends the secret in a header of your choice.
                    nullable: true
                    properties:
                      name:
                        description: The header's name.
                        maxLength: 256
                        pattern: ^[-!#$%&'*+.^_`|~0-9A-Za-z]+$
                        type: string
                      secretRef:
                        description: The header's value.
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
                    - secretRef
                    type: object
                  oauth2:
                    description: 'Fetches tokens by OAuth2''s client credentials grant, and sends them as `Authorization: Bearer`.'
                    nullable: true
                    properties:
                      clientId:
                        description: The client's id.
                        maxLength: 1024
                        minLength: 1
                        type: string
                      params:
                        additionalProperties:
                          type: string
                        description: Further parameters of the request for a token, such as `audience`. They are not secret.
                        maxProperties: 16
                        type: object
                      scopes:
                        description: 'The scopes to ask for. Default: none.'
                        items:
                          maxLength: 1024
                          minLength: 1
                          type: string
                        maxItems: 64
                        type: array
                      secretRef:
                        description: The client's secret.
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
                      serviceAccount:
                        description: In place of a secret, a ServiceAccount whose token is sent as the client's assertion.
                        nullable: true
                        properties:
                          audience:
                            description: The tokens' audience, which the settings' `egress.audiences` must list.
                            maxLength: 256
                            minLength: 1
                            type: string
                          name:
                            description: Its name.
                            maxLength: 253
                            minLength: 1
                            type: string
                        required:
                        - audience
                        - name
                        type: object
                      style:
                        description: |-
                          Where the client's id and secret are sent. `Basic`, the default, is the `Authorization` header. `Body` is the
                          form.
                        enum:
                        - Basic
                        - Body
                        - null
                        nullable: true
                        type: string
                      tokenUrl:
                        description: The `http` or `https` URL that issues tokens. It is not secret.
                        maxLength: 2048
                        pattern: ^[hH][tT][tT][pP][sS]?://
                        type: string
                    required:
                    - clientId
                    - tokenUrl
                    type: object
                    x-kubernetes-validations:
                    - message: give exactly one of secretRef and serviceAccount
                      rule: has(self.secretRef) != has(self.serviceAccount)
                  serviceAccount:
                    description: 'Sends a token of a ServiceAccount as `Authorization: Bearer`.'
                    nullable: true
                    properties:
                      audience:
                        description: The tokens' audience, which the settings' `egress.audiences` must list.
                        maxLength: 256
                        minLength: 1
                        type: string
                      name:
                        description: Its name.
                        maxLength: 253
                        minLength: 1
                        type: string
                    required:
                    - audience
                    - name
                    type: object
                type: object
                x-kubernetes-validations:
                - message: give exactly one of bearer, basic, header, oauth2, serviceAccount and aws
                  rule: '[has(self.bearer), has(self.basic), has(self.header), has(self.oauth2), has(self.serviceAccount), has(self.aws)].exists_one(x, x)'
              batch:
                description: 'Sends many messages in one request. Default: each has its own.'
                nullable: true
                properties:
                  format:
                    description: |-
                      `NDJSON` has one item on each line, and `JSONArray` has them in an array. `Bulk` is for the `_bulk` API of
                      Elasticsearch and OpenSearch, whose answer is read item by item.
                    enum:
                    - NDJSON
                    - JSONArray
                    - Bulk
                    type: string
                  maxBytes:
                    description: 'The largest body, before compression. A larger item goes alone. From 1Ki to 16Mi. Default: 1Mi.'
                    minimum: 1.0
                    nullable: true
                    pattern: ^[0-9]+(\.[0-9]{1,3})?([KMGT]i|[kMGT])?$
                    x-kubernetes-int-or-string: true
                  maxMessages:
                    description: 'The most messages in one request. Default: 100.'
                    format: int32
                    maximum: 10000.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  maxWait:
                    description: 'How long a message may wait for its batch to fill, up to 1m. Default: 0s, which sends what is there.'
                    minimum: 0.0
                    pattern: ^([0-9]+(\.[0-9]{1,3})?|([0-9]+\.(2[0-3]|[01]?[0-9])|[0-9]+):[0-5]?[0-9](:[0-5]?[0-9](\.[0-9]{1,3})?)?|([0-9]+(\.[0-9]{1,3})?(d|h|ms|m|s))+)$
                    x-kubernetes-preserve-unknown-fields: true
                  prefix:
                    description: Text before the items.
                    maxLength: 1024
                    nullable: true
                    type: string
                  suffix:
                    description: Text after the items.
                    maxLength: 1024
                    nullable: true
                    type: string
                required:
                - format
                type: object
              compression:
                description: '`gzip` compresses each request''s body. Default: none.'
                enum:
                - gzip
                - null
                nullable: true
                type: string
              deletionPolicy:
                description: |-
                  What deleting this resource does. `Block`, the default, waits until the queued messages are delivered.
                  `Purge` deletes them, and the dead letters.
                enum:
                - Block
                - Purge
                - null
                nullable: true
                type: string
              disableAfter:
                description: |-
                  Disables the destination once messages have been tried for this long with no success. What is queued then stays,
                  and new copies are dropped and counted. Default: never.
                minimum: 0.0
                pattern: ^([0-9]+(\.[0-9]{1,3})?|([0-9]+\.(2[0-3]|[01]?[0-9])|[0-9]+):[0-5]?[0-9](:[0-5]?[0-9](\.[0-9]{1,3})?)?|([0-9]+(\.[0-9]{1,3})?(d|h|ms|m|s))+)$
                x-kubernetes-preserve-unknown-fields: true
              disableStatuses:
                description: 'Statuses that disable the destination at once, such as 410. Default: none.'
                items:
                  format: int32
                  maximum: 599.0
                  minimum: 300.0
                  type: integer
                maxItems: 300
                nullable: true
                type: array
              dispatcher:
                description: Overrides the settings' `dispatcher`, field by field.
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
              durable:
                description: 'When false, each message gets one attempt, and a failure drops it. Default: true.'
                nullable: true
                type: boolean
              errorBackoff:
                description: Overrides the settings' `errorBackoff`.
                items:
                  minimum: 0.0
                  pattern: ^([0-9]+(\.[0-9]{1,3})?|([0-9]+\.(2[0-3]|[01]?[0-9])|[0-9]+):[0-5]?[0-9](:[0-5]?[0-9](\.[0-9]{1,3})?)?|([0-9]+(\.[0-9]{1,3})?(d|h|ms|m|s))+)$
                  x-kubernetes-preserve-unknown-fields: true
                maxItems: 8
                nullable: true
                type: array
              errorGiveup:
                description: Overrides the settings' `errorGiveup`.
                minimum: 0.0
                pattern: ^([0-9]+(\.[0-9]{1,3})?|([0-9]+\.(2[0-3]|[01]?[0-9])|[0-9]+):[0-5]?[0-9](:[0-5]?[0-9](\.[0-9]{1,3})?)?|([0-9]+(\.[0-9]{1,3})?(d|h|ms|m|s))+)$
                x-kubernetes-preserve-unknown-fields: true
              errorRetry:
                description: Overrides the settings' `errorRetry`.
                minimum: 0.0
                pattern: ^([0-9]+(\.[0-9]{1,3})?|([0-9]+\.(2[0-3]|[01]?[0-9])|[0-9]+):[0-5]?[0-9](:[0-5]?[0-9](\.[0-9]{1,3})?)?|([0-9]+(\.[0-9]{1,3})?(d|h|ms|m|s))+)$
                x-kubernetes-preserve-unknown-fields: true
              exclude:
                description: A message must meet none of these.
                items:
                  description: One entry of a filter. Give one of `all`, `company` and `cel`.
                  properties:
                    all:
                      description: Met by every message. It must be the list's only entry.
                      nullable: true
                      type: boolean
                    applications:
                      description: Narrows `company` to these applications.
                      items:
                        maxLength: 256
                        minLength: 1
                        type: string
                      maxItems: 1000
                      minItems: 1
                      nullable: true
                      type: array
                    cel:
                      description: |-
                        A CEL expression over `path`, `query`, `headers`, `body`, `raw`, `form`, `method`, `ce`, `sender`, `company`
                        and `application`. It is met by a message on which it is true.
                      maxLength: 4096
                      minLength: 1
                      nullable: true
                      type: string
                    company:
                      description: Met by messages from this company. GUIDs compare by value; write them without braces, or in quotes.
                      maxLength: 256
                      minLength: 1
                      nullable: true
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: give exactly one of all, company and cel
                    rule: '[has(self.all), has(self.company), has(self.cel)].exists_one(x, x)'
                  - message: applications needs company
                    rule: '!has(self.applications) || has(self.company)'
                  - message: all can only be true
                    rule: '!has(self.all) || self.all'
                maxItems: 1000
                minItems: 1
                nullable: true
                type: array
                x-kubernetes-validations:
                - message: all must be the list's only entry
                  rule: size(self) == 1 || !self.exists(e, has(e.all))
              finalStatuses:
                description: 'Statuses that make a dead letter at once, with no retry. Default: none.'
                items:
                  format: int32
                  maximum: 599.0
                  minimum: 300.0
                  type: integer
                maxItems: 300
                nullable: true
                type: array
              headers:
                additionalProperties:
                  type: string
                description: 'Headers to set on every request, in place of the sender''s. They are not secret: use `auth` for credentials.'
                maxProperties: 32
                type: object
              hubEvents:
                description: 'When true, it gets the hub''s events about other destinations, in place of senders'' messages. Default: false.'
                nullable: true
                type: boolean
              id:
                description: |-
                  The name in logs, metrics and commands, unique without regard to case. It cannot be changed.
                  Default: `metadata.name`.
                maxLength: 127
                minLength: 1
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: id must not start with _
                  rule: '!self.startsWith(''_'')'
                - message: id may take 241 bytes in UTF-8
                  rule: size(bytes(self)) <= 241
                - message: id must not contain control characters
                  rule: '!self.matches(''\\p{Cc}'')'
              include:
                description: 'A message must meet one of these. Default: every message does.'
                items:
                  description: One entry of a filter. Give one of `all`, `company` and `cel`.
                  properties:
                    all:
                      description: Met by every message. It must be the list's only entry.
                      nullable: true
                      type: boolean
                    applications:
                      description: Narrows `company` to these applications.
                      items:
                        maxLength: 256
                        minLength: 1
                        type: string
                      maxItems: 1000
                      minItems: 1
                      nullable: true
                      type: array
                    cel:
                      description: |-
                        A CEL expression over `path`, `query`, `headers`, `body`, `raw`, `form`, `method`, `ce`, `sender`, `company`
                        and `application`. It is met by a message on which it is true.
                      maxLength: 4096
                      minLength: 1
                      nullable: true
                      type: string
                    company:
                      description: Met by messages from this company. GUIDs compare by value; write them without braces, or in quotes.
                      maxLength: 256
                      minLength: 1
                      nullable: true
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: give exactly one of all, company and cel
                    rule: '[has(self.all), has(self.company), has(self.cel)].exists_one(x, x)'
                  - message: applications needs company
                    rule: '!has(self.applications) || has(self.company)'
                  - message: all can only be true
                    rule: '!has(self.all) || self.all'
                maxItems: 1000
                minItems: 1
                nullable: true
                type: array
                x-kubernetes-validations:
                - message: all must be the list's only entry
                  rule: size(self) == 1 || !self.exists(e, has(e.all))
              maxAge:
                description: 'A message that was accepted longer ago is not sent, and becomes a dead letter. Default: no limit.'
                minimum: 0.0
                pattern: ^([0-9]+(\.[0-9]{1,3})?|([0-9]+\.(2[0-3]|[01]?[0-9])|[0-9]+):[0-5]?[0-9](:[0-5]?[0-9](\.[0-9]{1,3})?)?|([0-9]+(\.[0-9]{1,3})?(d|h|ms|m|s))+)$
                x-kubernetes-preserve-unknown-fields: true
              offlineRetry:
                description: Overrides the settings' `offlineRetry`.
                minimum: 0.0
                pattern: ^([0-9]+(\.[0-9]{1,3})?|([0-9]+\.(2[0-3]|[01]?[0-9])|[0-9]+):[0-5]?[0-9](:[0-5]?[0-9](\.[0-9]{1,3})?)?|([0-9]+(\.[0-9]{1,3})?(d|h|ms|m|s))+)$
                x-kubernetes-preserve-unknown-fields: true
              offlineStatuses:
                description: |-
                  Statuses that mean the destination is offline, and not that the message is at fault.
                  Default: 404, 408, 429 and 501 to 505.
                items:
                  format: int32
                  maximum: 599.0
                  minimum: 227.0
                  type: integer
                maxItems: 300
                nullable: true
                type: array
              ordering:
                description: 'Sends messages with the same key one at a time, in the order accepted. Default: unordered.'
                nullable: true
                properties:
                  key:
                    description: 'The key is the values of these sources together. Default: all messages share one key.'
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
                  onGiveup:
                    description: |-
                      What `errorGiveup` does. `Block`, the default, goes on retrying, and the key waits. `Continue` makes a dead
                      letter, and the key goes on.
                    enum:
                    - Block
                    - Continue
                    - null
                    nullable: true
                    type: string
                type: object
              rateLimit:
                description: 'Requests a second, for the whole hub. Default: no limit.'
                format: double
                maximum: 1000000.0
                minimum: 0.001
                nullable: true
                type: number
              request:
                description: |-
                  Reshapes each message at delivery: its method, path, query, headers and body. In a template, `${…}` is a CEL
                  expression and `$${` is a literal `${`. Default: the message is posted as it came.
                nullable: true
                properties:
                  form:
                    additionalProperties:
                      type: string
                    description: The fields of a new URL-encoded body, in place of `json`. Each value is a template.
                    maxProperties: 32
                    nullable: true
                    type: object
                  forwardHeaders:
                    description: |-
                      The only headers of the sender's that go on. A name may end in `*`, and `[]` is none. Default: all, but for those
                      that a proxy has added about its own hop.
                    items:
                      maxLength: 256
                      pattern: ^[-!#$%&'*+.^_`|~0-9A-Za-z]+$
                      type: string
                    maxItems: 32
                    nullable: true
                    type: array
                  forwardPath:
                    description: |-
                      When true, the path and the query that the sender used are appended to the URL, in place of `path`.
                      Default: false.
                    nullable: true
                    type: boolean
                  headers:
                    additionalProperties:
                      type: string
                    description: Headers to set, in place of the sender's. Each value is a template.
                    maxProperties: 32
                    type: object
                  json:
                    description: A new JSON body. Each string in it is a template, and one that is exactly one expression keeps the value's type.
                    x-kubernetes-preserve-unknown-fields: true
                  method:
                    description: '`POST`, `PUT`, `PATCH` or `DELETE`, or a template that gives one of them. Default: `POST`.'
                    maxLength: 4096
                    nullable: true
                    type: string
                  path:
                    description: |-
                      A template that is appended to the URL's path, such as `/items/${body.id}`. Each value is percent-encoded as
                      one segment.
                    maxLength: 4096
                    nullable: true
                    type: string
                  query:
                    additionalProperties:
                      type: string
                    description: Query parameters to add. Each value is a template. A parameter that the URL has keeps the URL's value.
                    maxProperties: 32
                    type: object
                  removeHeaders:
                    description: The sender's headers to leave out. A name may end in `*`.
                    items:
                      maxLength: 256
                      pattern: ^[-!#$%&'*+.^_`|~0-9A-Za-z]+$
                      type: string
                    maxItems: 32
                    type: array
                  stripPrefix:
                    description: The segments to take off the start of a forwarded path, such as `/otel`.
                    maxLength: 4096
                    nullable: true
                    pattern: ^/
                    type: string
                  text:
                    description: A template for a new plain text body, in place of `json`.
                    maxLength: 65536
                    nullable: true
                    type: string
                type: object
                x-kubernetes-validations:
                - message: give only one of path and forwardPath
                  rule: '!has(self.path) || !has(self.forwardPath) || !self.forwardPath'
                - message: stripPrefix needs forwardPath
                  rule: '!has(self.stripPrefix) || (has(self.forwardPath) && self.forwardPath)'
              serviceRef:
                description: A Service in this namespace to post to, in place of `url`.
                nullable: true
                properties:
                  name:
                    description: The Service's name.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                  path:
                    description: 'The path to post to. Default: `/`.'
                    maxLength: 1024
                    nullable: true
                    pattern: ^/
                    type: string
                  port:
                    description: 'The Service''s port. Default: the scheme''s.'
                    format: int32
                    maximum: 65535.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  scheme:
                    description: 'Default: `http`.'
                    enum:
                    - http
                    - https
                    - null
                    nullable: true
                    type: string
                required:
                - name
                type: object
              signing:
                description: Signs each attempt by the Standard Webhooks scheme.
                nullable: true
                properties:
                  secretRefs:
                    description: The signing secrets, each `whsec_` and base64. Every one signs, so list two during a rotation.
                    items:
                      description: The entry of a Secret that holds a signing secret.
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
                        until:
                          description: |-
                            When it stops signing, such as `2027-03-01T00:00:00Z`. The entry may then be deleted. One secret must have no
                            end. Default: never.
                          format: date-time
                          maxLength: 64
                          nullable: true
                          type: string
                      required:
                      - key
                      - name
                      type: object
                    maxItems: 8
                    minItems: 1
                    type: array
                required:
                - secretRefs
                type: object
              storage:
                description: Overrides the settings' `storage`, field by field.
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
              successStatuses:
                description: |-
                  Statuses that count as delivered, besides every 2xx. An example is the 409 of a receiver that has the message
                  already.
                items:
                  format: int32
                  maximum: 599.0
                  minimum: 200.0
                  type: integer
                maxItems: 300
                nullable: true
                type: array
              successWhen:
                description: |-
                  A CEL expression over `response.status`, `response.headers` and `response.body`. An answer whose status means
                  success is an error unless this is true.
                maxLength: 4096
                minLength: 1
                nullable: true
                type: string
              suspend:
                description: 'When true, messages are queued and none is sent. Default: false.'
                nullable: true
                type: boolean
              timeout:
                description: 'How long one attempt may take. Default: 30s.'
                minimum: 0.0
                pattern: ^([0-9]+(\.[0-9]{1,3})?|([0-9]+\.(2[0-3]|[01]?[0-9])|[0-9]+):[0-5]?[0-9](:[0-5]?[0-9](\.[0-9]{1,3})?)?|([0-9]+(\.[0-9]{1,3})?(d|h|ms|m|s))+)$
                x-kubernetes-preserve-unknown-fields: true
              titleCaseHeaders:
                description: |-
                  When true, header names are written as `Content-Type` and not as `content-type`, for a receiver that insists on
                  it. Default: false.
                nullable: true
                type: boolean
              tls:
                description: A private CA and a client certificate. Certificates are always verified.
                properties:
                  caRef:
                    description: PEM certificates to trust, in place of the system's.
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
                  clientCertificateRef:
                    description: A `kubernetes.io/tls` Secret with the client certificate and its key.
                    nullable: true
                    properties:
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        minLength: 1
                        type: string
                    required:
                    - name
                    type: object
                type: object
              url:
                description: The `http` or `https` URL to post to.
                maxLength: 2048
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: url must start with http:// or https:// and a host
                  rule: self.matches('^(?i)https?://[^/?# ]')
              urlSecretRef:
                description: |-
                  The entry of a Secret that holds the URL, in place of `url`. It is for a URL that is a credential, such as a Slack
                  webhook's.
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
            type: object
            x-kubernetes-validations:
            - message: give exactly one of url and serviceRef, or else urlSecretRef
              rule: '[has(self.url), has(self.serviceRef), has(self.urlSecretRef)].exists_one(x, x)'
            - fieldPath: .id
              message: 'id cannot be changed: create a new Destination instead'
              rule: has(self.id) == has(oldSelf.id) && (!has(self.id) || self.id == oldSelf.id)
          status:
            description: What the operator reports on a Destination.
            nullable: true
            properties:
              blockedKeys:
                description: Ordering keys that wait behind a rejected message.
                format: int64
                nullable: true
                type: integer
              conditions:
                description: '`Ready` (the queues exist and every ingest pod routes to them), `Reconciling`, `Stalled` and `Degraded`.'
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
              deadLetters:
                description: Dead letters.
                format: int64
                nullable: true
                type: integer
              id:
                description: The id in force.
                nullable: true
                type: string
              lastFailure:
                description: The latest attempt that did not succeed.
                nullable: true
                properties:
                  message:
                    description: The cause, or the start of the answer.
                    type: string
                  result:
                    description: '`offline` or `error`.'
                    type: string
                  status:
                    description: The HTTP status, if there was an answer.
                    format: int32
                    nullable: true
                    type: integer
                  time:
                    description: When it happened.
                    type: string
                required:
                - message
                - result
                - time
                type: object
              nextProbe:
                description: When an offline destination is next tried.
                nullable: true
                type: string
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                nullable: true
                type: integer
              owner:
                description: The dispatcher pod that delivers.
                nullable: true
                type: string
              queued:
                description: Messages in the queue.
                format: int64
                nullable: true
                type: integer
              retrying:
                description: Messages in the retry queue.
                format: int64
                nullable: true
                type: integer
              state:
                description: What delivery is doing.
                enum:
                - Online
                - Offline
                - Suspended
                - Blocked
                - Draining
                - Disabled
                - null
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: Destination
        type: object
    served: true
    storage: true
    subresources:
      status: {}

# The fields and the allowed values of each spec in the previous release. Written by scripts/record-schemas.sh.
Destination:
  properties:
    auth:
      properties:
        basic:
          properties:
            secretRef:
              properties:
                key: {}
                name: {}
            username: {}
        bearer:
          properties:
            secretRef:
              properties:
                key: {}
                name: {}
        header:
          properties:
            name: {}
            secretRef:
              properties:
                key: {}
                name: {}
        oauth2:
          properties:
            clientId: {}
            params:
              additionalProperties: {}
            scopes:
              items: {}
            secretRef:
              properties:
                key: {}
                name: {}
            style:
              enum:
              - Basic
              - Body
            tokenUrl: {}
    deletionPolicy:
      enum:
      - Block
      - Purge
    dispatcher:
      properties:
        allowedConsecutiveFailures: {}
        dispatchListMultiplier: {}
        handlers: {}
        maxPingInterval: {}
        maxQueueSize: {}
        memoryQueueRefreshRate: {}
        offlineProbe:
          enum:
          - Fixed
          - Backoff
        pingRate: {}
        recycleCount: {}
        scanInterval: {}
        stallTimeout: {}
    durable: {}
    errorBackoff:
      items: {}
    errorGiveup: {}
    errorRetry: {}
    exclude:
      items:
        properties:
          all: {}
          applications:
            items: {}
          cel: {}
          company: {}
    finalStatuses:
      items: {}
    headers:
      additionalProperties: {}
    id: {}
    include:
      items:
        properties:
          all: {}
          applications:
            items: {}
          cel: {}
          company: {}
    offlineRetry: {}
    offlineStatuses:
      items: {}
    ordering:
      properties:
        key:
          items:
            properties:
              field:
                enum:
                - company
                - application
              form: {}
              header: {}
              json: {}
              query: {}
              xml: {}
        onGiveup:
          enum:
          - Block
          - Continue
    rateLimit: {}
    request:
      properties:
        forwardPath: {}
        headers:
          additionalProperties: {}
        json: {}
        method: {}
        path: {}
        query:
          additionalProperties: {}
        removeHeaders:
          items: {}
        stripPrefix: {}
        text: {}
    serviceRef:
      properties:
        name: {}
        path: {}
        port: {}
        scheme:
          enum:
          - http
          - https
    signing:
      properties:
        secretRefs:
          items:
            properties:
              key: {}
              name: {}
    storage:
      properties:
        deadLetters: {}
        queue: {}
        retry: {}
        whenFull:
          enum:
          - Reject
          - Drop
    successStatuses:
      items: {}
    suspend: {}
    timeout: {}
    titleCaseHeaders: {}
    tls:
      properties:
        caRef:
          properties:
            key: {}
            name: {}
        clientCertificateRef:
          properties:
            name: {}
    url: {}
    urlSecretRef:
      properties:
        key: {}
        name: {}
DispatchSettings:
  properties:
    deadLetterRetention: {}
    discardEmptyMessages: {}
    dispatchFromEndpoint: {}
    dispatcher:
      properties:
        allowedConsecutiveFailures: {}
        dispatchListMultiplier: {}
        handlers: {}
        maxPingInterval: {}
        maxQueueSize: {}
        memoryQueueRefreshRate: {}
        offlineProbe:
          enum:
          - Fixed
          - Backoff
        pingRate: {}
        recycleCount: {}
        restartPeriod: {}
        scanInterval: {}
        stallTimeout: {}
    egress:
      properties:
        allow:
          items: {}
        deny:
          items: {}
    endpointQueueSize: {}
    errorBackoff:
      items: {}
    errorGiveup: {}
    errorRetry: {}
    history:
      properties:
        bodies: {}
        fields:
          additionalProperties:
            properties:
              field:
                enum:
                - company
                - application
              form: {}
              header: {}
              json: {}
              query: {}
              xml: {}
        retention: {}
        size: {}
    hubName: {}
    ingest:
      properties:
        allowedOrigins:
          items: {}
        application:
          items:
            properties:
              field:
                enum:
                - company
                - application
              form: {}
              header: {}
              json: {}
              query: {}
              xml: {}
        company:
          items:
            properties:
              field:
                enum:
                - company
                - application
              form: {}
              header: {}
              json: {}
              query: {}
              xml: {}
        idempotencyKey:
          items:
            properties:
              field:
                enum:
                - company
                - application
              form: {}
              header: {}
              json: {}
              query: {}
              xml: {}
        idempotencyWindow: {}
        maxBodySize: {}
        response:
          properties:
            body: {}
            contentType: {}
            status:
              enum:
              - 200
              - 202
              - 204
        senders:
          items:
            properties:
              hmac:
                properties:
                  algorithm:
                    enum:
                    - SHA1
                    - SHA256
                    - SHA512
                  encoding:
                    enum:
                    - Hex
                    - Base64
                  header: {}
                  prefix: {}
                  signed: {}
                  timestampHeader: {}
              idempotencyKey:
                items:
                  properties:
                    field:
                      enum:
                      - company
                      - application
                    form: {}
                    header: {}
                    json: {}
                    query: {}
                    xml: {}
              methods:
                items:
                  enum:
                  - POST
                  - PUT
                  - PATCH
                  - DELETE
              name: {}
              path: {}
              response:
                properties:
                  body: {}
                  contentType: {}
                  status:
                    enum:
                    - 200
                    - 202
                    - 204
              scheme:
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
              secretRefs:
                items:
                  properties:
                    key: {}
                    name: {}
              token:
                properties:
                  header: {}
                  query: {}
              username: {}
              verifyTokenRef:
                properties:
                  key: {}
                  name: {}
    loopLimit: {}
    offlineRetry: {}
    storage:
      properties:
        deadLetters: {}
        queue: {}
        retry: {}
        whenFull:
          enum:
          - Reject
          - Drop
    storagePool: {}
    tenants:
      items:
        properties:
          destinations: {}
          namespace: {}
          senders:
            items: {}
          storage: {}
          whenFull:
            enum:
            - Reject
            - Drop

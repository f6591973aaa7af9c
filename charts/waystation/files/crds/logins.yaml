# Written by scripts/sync-crds.sh. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: logins.waystation.dev
spec:
  group: waystation.dev
  names:
    kind: Login
    plural: logins
    singular: login
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.user.username
      name: User
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A short sign-in to the hub's admin API. The waystation command creates it, and the operator deletes it.
        properties:
          spec:
            description: Who has signed in. The resource's name is the hash of their token.
            properties:
              expirationSeconds:
                description: 'How long it lasts. Default and maximum: 600.'
                format: uint32
                maximum: 600.0
                minimum: 1.0
                nullable: true
                type: integer
              user:
                description: Whoever creates it, exactly as the API server knows them. An admission policy refuses anyone else.
                properties:
                  extra:
                    additionalProperties:
                      items:
                        type: string
                      type: array
                    description: Any additional information provided by the authenticator.
                    type: object
                  groups:
                    description: The names of groups this user is a part of.
                    items:
                      type: string
                    type: array
                  uid:
                    description: A unique value that identifies this user across time. If this user is deleted and another user by the same name is added, they will have different UIDs.
                    type: string
                  username:
                    description: The name that uniquely identifies this user among all active users.
                    type: string
                type: object
            required:
            - user
            type: object
        required:
        - spec
        title: Login
        type: object
    served: true
    storage: true

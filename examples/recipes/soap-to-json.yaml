# Turns a PreEmptive Analytics client's SOAP message into a JSON event.
apiVersion: waystation.dev/v1alpha1
kind: Destination
metadata:
  name: soap-to-json
spec:
  url: https://events.example/analytics
  request:
    json:
      id: ${xml('MessageCache/Id')}
      company: ${company}
      application: ${application}
      companyName: ${xml('Business/CompanyName', '')}

apiVersion: waystation.dev/v1alpha1
kind: RouteTest
metadata:
  name: soap-to-json
spec:
  cases:
    - name: a SOAP message becomes an event
      request:
        headers: {content-type: text/xml}
        body: |
          <Envelope><Body><MessageCache>
            <Id>17</Id>
            <Business><CompanyId>acme</CompanyId></Business>
            <Application><Id>shop</Id></Application>
          </MessageCache></Body></Envelope>
      expect:
        requests:
          soap-to-json: {json: {id: "17", company: acme, application: shop, companyName: ""}}

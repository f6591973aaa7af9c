# The cooldown gives a bad release a week in which to be withdrawn. It does not delay security updates.
version: 2

updates:
  - package-ecosystem: cargo
    directory: /
    schedule: {interval: weekly}
    cooldown: {default-days: 7}
    # A crate joins the first group that it fits. The crates of each of the first two groups compile only in matching versions.
    groups:
      kubernetes:
        patterns: ["k8s-openapi", "kube*", "schemars"]
      opentelemetry:
        patterns: ["opentelemetry*", "prost"]
      crates:
        update-types: [minor, patch]

  - package-ecosystem: github-actions
    directory: /
    schedule: {interval: monthly}
    cooldown: {default-days: 7}
    groups:
      actions:
        patterns: ["*"]

  - package-ecosystem: docker
    directory: /
    schedule: {interval: monthly}
    cooldown: {default-days: 7}

  # The SDKs that the tests send with, and the Python linters.
  - package-ecosystem: pip
    directory: /e2e/clients
    schedule: {interval: monthly}
    cooldown: {default-days: 7}
    groups:
      python:
        patterns: ["*"]

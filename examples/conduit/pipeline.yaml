# Needs no server. From this folder:
#   rowyard run pipeline.yaml
# Large orders go to large-orders.jsonl, and every customer to the log.
version: "2.2"
pipelines:
  - id: conduit-example
    status: running
    connectors:
      - id: shop
        type: source
        plugin: builtin:generator
        settings:
          recordCount: 100
          rate: 200
          collections.orders.format.type: structured
          collections.orders.format.options.id: int
          collections.orders.format.options.large: bool
          collections.customers.format.type: structured
          collections.customers.format.options.name: string
          collections.customers.format.options.email: string

      - id: large-orders
        type: destination
        plugin: builtin:file
        settings:
          path: large-orders.jsonl
          sdk.record.format: template
          sdk.record.format.options: '{{ toJson .Payload.After }}'
        processors:
          - id: drop-the-rest
            plugin: filter
            condition: '{{ not .Payload.After.large }}'

      - id: customers
        type: destination
        plugin: builtin:log
        processors:
          - id: drop-orders
            plugin: filter
            condition: '{{ ne (index .Metadata "opencdc.collection") "customers" }}'
          - id: hide-email
            plugin: field.exclude
            settings:
              fields: .Payload.After.email

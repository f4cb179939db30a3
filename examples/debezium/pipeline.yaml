# Reads a dump of two shards' Debezium topics and merges them into one canal-json file.
# The schemas in the dump turn "B8Y=" into 19.90 and 20148 into 2025-03-01.
#
#   rowyard run examples/debezium/pipeline.yaml --until-end
#   cat examples/debezium/out/orders.jsonl
version: 1
name: debezium-example
sources:
  dump: { url: "file:topics.jsonl" }
sinks:
  out: { url: "file:out", format: canal-json }
routes:
  - tables: "shop_*.orders"
    target: orders
    as: shop.orders

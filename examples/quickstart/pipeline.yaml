# A made-up shop in three shards. Their order ids collide, shop_002 has a wider `total`, and
# shop_003 gains a `coupon` column half-way. Results go to out/, beside this file. To run it again
# from the start, remove that folder and .rowyard/quickstart.
version: 1
name: quickstart
sources:
  shop: file:changes.jsonl
sinks:
  files: file:out
  warehouse: sqlite:out/shop.db
match: all
routes:
  # Every shard's orders become one stream, and one table that is as wide as the widest shard.
  - tables: "shop_*.orders"
    sink: files
    target: orders
    as: shop.orders
  - tables: "shop_*.orders"
    sink: warehouse
    target: orders
  # A customer who moves country is deleted from one file and inserted into another.
  - tables: "shop_*.customers"
    steps:
      - mask: [email]
    sink: files
    target: "customers_{column:country}"
default: { sink: files, target: "{schema}.{table}" }

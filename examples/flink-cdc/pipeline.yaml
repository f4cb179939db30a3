# rowyard explain pipeline.yaml shop_017.orders shop_017.customers

source:
  type: mysql
  hostname: localhost
  port: 3306
  username: cdc
  password: ${MYSQL_PASSWORD}
  tables: shop_\d+.\.*

sink:
  type: kafka
  properties.bootstrap.servers: localhost:9092
  partition.strategy: hash-by-key

transform:
  - source-table: shop_\d+.orders
    projection: \*, __schema_name__ AS shard
    primary-keys: shard, id

route:
  - source-table: shop_\d+.orders
    sink-table: lake.orders
  - source-table: shop_(\d+).customers
    sink-table: lake.customers_$1

pipeline:
  name: shop
  parallelism: 1

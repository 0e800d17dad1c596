# A sample shop. `dq demo` starts afresh each time, and moves the earlier files aside.
sources:
  shop: sqlite:///shop.db

defaults:
  source: shop
  owner: catalog

anchors:
  items:
    query: SELECT item_id FROM items
    changed_at: updated_at
  categories:
    query: SELECT category_id FROM categories
  wells:
    source: warehouse
    query: SELECT id AS well_id FROM surveys WHERE kind = 'well'

attributes:
  items__sku:
    anchor: items
    query: SELECT item_id, sku FROM items WHERE sku IS NOT NULL AND sku <> ''
    changed_at: updated_at
    schema: {type: string, pattern: '^[A-Z0-9-]+$'}
  items__price:
    anchor: items
    query: SELECT item_id, price FROM items
    changed_at: updated_at
    schema: {type: number, minimum: 0}
    catch_up: false  # so that there is a backfill for you to launch
  categories__name:
    anchor: categories
    query: SELECT category_id, name FROM categories
  wells__name:
    anchor: wells
    source: warehouse
    query: SELECT id AS well_id, record->>'name' AS name FROM surveys WHERE kind = 'well'

links:
  items__category:
    between: [items, categories]
    cardinality: "N:1"
    query: SELECT item_id, category_id FROM items WHERE category_id IS NOT NULL
    changed_at: updated_at

feeds:
  orders:
    path: inbox/orders/*
    schema: schemas/order.json
    key: order_num

manifests:
  surveys:
    path: inbox/surveys/*.json
    schemas: schemas/surveys

-- The sample database of the guides, for PostgreSQL. sample.md says how to load it.
CREATE TABLE customers (
    customer_id integer PRIMARY KEY,
    email text,
    password_hash text,
    country text
);
CREATE TABLE orders (
    order_id integer PRIMARY KEY,
    customer_id integer REFERENCES customers ON DELETE CASCADE,
    status text,
    total numeric(9, 2),
    updated_at timestamptz
);
CREATE TABLE audit_log (entry_id integer PRIMARY KEY, message text);

INSERT INTO customers VALUES
    (1, 'one@example.com', 'x1', 'DE'),
    (2, 'two@example.com', 'x2', 'FR');
INSERT INTO orders VALUES
    (1, 1, 'paid', 20.00, now() - interval '9 days'),
    (2, 1, 'new', 35.50, now() - interval '9 days'),
    (3, 2, 'new', 12.00, now() - interval '9 days');

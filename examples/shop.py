"""Makes a small shop's database to ask questions of. Its rows are model-written.

python examples/shop.py shop.sqlite
sayso ask shop.sqlite "Which customers live in Lisbon?"
"""

import argparse
import sqlite3
from contextlib import closing
from pathlib import Path

SHOP = """
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, city TEXT);
CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT, category TEXT, price REAL);
CREATE TABLE orders (
    id INTEGER PRIMARY KEY,
    customer_id INTEGER REFERENCES customers (id),
    product_id INTEGER REFERENCES products (id),
    quantity INTEGER,
    status TEXT,
    ordered_on TEXT
);
INSERT INTO customers VALUES
    (1, 'Ana Sousa', 'Lisbon'), (2, 'Ben Okafor', 'Leeds'), (3, 'Chloé Martin', 'Lyon'),
    (4, 'Diogo Reis', 'Lisbon'), (5, 'Emi Tanaka', 'Osaka'), (6, 'Farid Aziz', 'Leeds');
INSERT INTO products VALUES
    (1, 'Kettle', 'kitchen', 34.5), (2, 'Chef''s knife', 'kitchen', 59.0), (3, 'Desk lamp', 'office', 27.9),
    (4, 'Notebook', 'office', 4.2), (5, 'Watering can', 'garden', 12.0), (6, 'Hammock', 'garden', 79.0);
INSERT INTO orders VALUES
    (1, 1, 1, 1, 'delivered', '2025-01-06'), (2, 2, 4, 10, 'delivered', '2025-01-09'),
    (3, 3, 6, 1, 'returned', '2025-01-21'), (4, 1, 3, 2, 'delivered', '2025-02-02'),
    (5, 5, 2, 1, 'shipped', '2025-02-14'), (6, 4, 5, 3, 'shipped', '2025-02-17'),
    (7, 1, 4, 5, 'pending', '2025-03-01'), (8, 2, 1, 1, 'pending', '2025-03-03'),
    (9, 5, 4, 2, 'pending', '2025-03-04');
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("path", type=Path, help="the SQLite file to make; one that exists is left as it is")
    path = parser.parse_args().path
    if path.exists():
        print(f"{path} exists, so it was left as it is.")
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as database:
        database.executescript(f"BEGIN; {SHOP} COMMIT;")


if __name__ == "__main__":
    main()

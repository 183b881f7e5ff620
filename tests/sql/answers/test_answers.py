"""A scripted model makes each kind of mistake, and the rows must be right all the same."""

import re
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import xlsxwriter

from sayso.sql import Checker, NoQueryError, load_catalog
from sayso.sql.answers.choice import candidates
from sayso.sql.answers.contents import Contents
from sayso.sql.answers.names import PlainChecker, PlainNames
from sayso.sql.answers.question import Question
from sayso.sql.answers.repairs import Repairer
from sayso.sql.answers.search import wording
from sayso.sql.answers.spellings import are_words
from sayso.sql.database import find_database
from sayso.sql.execute import run_query
from sayso.sql.sandbox import UnavailableError
from sayso.sql.sqlite.dialect import SQLITE
from tests.sql.believer import believing
from tests.sql.oracle import DATA

SHOP = """
CREATE TABLE customers (id INT PRIMARY KEY, "Full Name" TEXT, "HomeCity" TEXT, grade TEXT);
CREATE TABLE products (id INT PRIMARY KEY, name TEXT, price INT, size TEXT);
CREATE TABLE orders (id INT PRIMARY KEY, customer_id INT REFERENCES customers (id),
    product_id INT REFERENCES products (id), quantity INT, status TEXT, town TEXT);
INSERT INTO customers VALUES (1, 'Ana', 'Lisbon', 'a'), (2, 'Ben', 'Leeds', 'A'), (3, 'Ana', 'Lisbon', 'a'),
    (4, 'Dev', 'Leeds', 'b');
INSERT INTO products VALUES (1, 'Kettle', 30, '3'), (2, 'Lamp', 7, '4');
INSERT INTO orders VALUES (1, 1, 1, 1, 'Delivered', 'Évora'), (2, 1, 2, 2, 'DELIVERED', 'ÉVORA'),
    (3, 1, 2, 3, 'delivered', 'évora'), (4, 2, 2, 4, 'delivered ', 'York'), (5, 3, 1, 5, 'Lost', 'York'),
    (6, NULL, 1, 6, 'Lost', 'York');
"""
JOINED = "FROM customers c JOIN orders o ON c.id = o.customer_id"
COUNT = "SELECT count(*) FROM orders"
MOST = "GROUP BY customer_id ORDER BY count(*) DESC LIMIT 1"
MISTAKES = [
    # A join that repeats rows, or loses them.
    (
        "Which customers live in Lisbon?",
        f"SELECT c.full_name {JOINED} WHERE home_city = 'Lisbon'",
        [("Ana",)] * 2,
    ),
    (
        "Which customers live in Leeds?",
        f"SELECT full_name {JOINED} WHERE home_city = 'Leeds'",
        [("Ben",), ("Dev",)],
    ),
    ("How many customers are in Lisbon?", f"SELECT count(*) {JOINED} WHERE home_city = 'Lisbon'", [(2,)]),
    ("Who bought anything?", f"SELECT full_name {JOINED}", [("Ana",), ("Ana",), ("Ben",)]),
    ("Who in Leeds has ordered?", f"SELECT full_name {JOINED} WHERE home_city = 'Leeds'", [("Ben",)]),
    ("Name the buyer of each order", f"SELECT full_name {JOINED} WHERE quantity < 3", [("Ana",)] * 2),
    ("How many customers bought lamps?", f"SELECT count(*) {JOINED} WHERE product_id = 2", [(2,)]),
    ("How many orders came from Lisbon?", f"SELECT count(*) {JOINED} WHERE home_city = 'Lisbon'", [(4,)]),
    # A join that is missing, or not on the keys.
    ("Units for Leeds?", "SELECT sum(quantity) FROM orders WHERE home_city = 'Leeds'", [(4,)]),
    (
        "Who got a kettle?",
        "SELECT full_name FROM products WHERE name = 'Kettle' AND quantity = 5",
        [("Ana",)],
    ),
    ("Who has 6?", "SELECT id, o.full_name FROM orders o WHERE quantity = 6", [(6, None)]),
    ("Ben's orders?", "SELECT o.id FROM customers c JOIN orders o ON c.id = c.id WHERE grade = 'A'", [(4,)]),
    (
        "Ben's orders?",
        "SELECT o.id FROM customers c JOIN orders o ON c.id = product_id WHERE grade = 'A'",
        [(4,)],
    ),
    # An id with no name.
    ("Who ordered most?", f"SELECT customer_id, count(*) FROM orders {MOST}", [(1, "Ana", 3)]),
    ("Who has grade b?", "SELECT id FROM customers WHERE grade = 'b'", [(4, "Dev")]),
    ("Who lost one?", "SELECT customer_id FROM orders WHERE status = 'Lost'", [(3, "Ana"), (None, None)]),
    ("Which customer id ordered most?", f"SELECT customer_id FROM orders {MOST}", [(1,)]),
    # Spellings.
    ("How many were delivered?", f"{COUNT} WHERE status = 'delivered'", [(4,)]),
    ("How many were not delivered?", f"{COUNT} WHERE status <> 'Delivered'", [(2,)]),
    ("How many were lost or delivered?", f"{COUNT} WHERE status IN ('lost', 'delivered')", [(6,)]),
    ("How many were delivered?", f"{COUNT} WHERE status LIKE '%deliver%'", [(4,)]),
    ("How many went to Évora?", f"{COUNT} WHERE town = 'Évora'", [(3,)]),
    (
        "Orders by status?",
        "SELECT status, count(*) FROM orders GROUP BY status",
        [("Delivered", 4), ("Lost", 2)],
    ),
    ("Orders by town?", "SELECT town, count(*) FROM orders GROUP BY 1", [("York", 3), ("Évora", 3)]),
    ("How many statuses?", "SELECT count(DISTINCT status) FROM orders", [(2,)]),
    ("How many have grade A?", "SELECT count(*) FROM customers WHERE grade = 'A'", [(1,)]),
    # What only some databases take, or get right.
    ("Orders of each?", f"SELECT c.grade, count(*) {JOINED} GROUP BY c.id", [("A", 1), ("a", 1), ("a", 3)]),
    ("Mean size?", "SELECT round(avg(size) / 7, 2) FROM products WHERE size > 1", [(0.5,)]),
    ("The lowest?", "SELECT id FROM orders WHERE id > 4 ORDER BY customer_id LIMIT 1", [(5,)]),
    ("The highest?", "SELECT id FROM orders ORDER BY customer_id DESC LIMIT 1", [(5,)]),
    ("Big products?", "SELECT name FROM products WHERE size > (SELECT avg(size) FROM products)", [("Lamp",)]),
    ("The top size?", "SELECT name FROM products ORDER BY size * 2 DESC LIMIT 1", [("Lamp",)]),
    ("The top?", f"SELECT c.grade {JOINED} GROUP BY c.id ORDER BY count(*) DESC LIMIT 1", [("a",)]),
    (
        "The top?",
        "SELECT home_city FROM orders GROUP BY home_city ORDER BY count(*) DESC LIMIT 1",
        [("Lisbon",)],
    ),
    ("Prices in the 30s?", "SELECT name FROM products WHERE price LIKE '3%'", [("Kettle",)]),
    ("A large sum?", "SELECT CAST(price + 16777187 AS REAL) FROM products WHERE id = 1", [(16777217,)]),
    ("Ben's city?", "SELECT HomeCity FROM customers WHERE id = 2", [("Leeds",)]),
    (
        "Ben's orders?",
        "SELECT o.id FROM customers c JOIN orders o ON grade = customer_id WHERE c.id = 2",
        [(4,)],
    ),
    # A value in the wrong column, and one that is rightly absent.
    ("How many lamps?", "SELECT sum(quantity) FROM orders WHERE status = 'Lamp'", [(9,)]),
    ("How many lamps?", "SELECT sum(quantity) FROM orders WHERE product_id = 'Lamp'", [(9,)]),
    ("How many went to the town of Leeds?", f"{COUNT} WHERE town = 'Leeds'", [(0,)]),
    ("What is the revenue of the orders?", "SELECT sum(quantity) FROM orders", [(423,)]),
]


def make(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return make(tmp_path_factory.mktemp("shop") / "shop.sqlite", SHOP)


@pytest.mark.parametrize("engine", ["sqlite", "duckdb", "postgres"])
def test_mistakes_are_repaired(shop, create, engine):
    database = find_database(shop if engine == "sqlite" else create(engine, SHOP))
    contents = Contents(database.catalog(), database.stored_texts())
    for text, draft, rows in MISTAKES:
        question = Question(text, "", contents.mentioned(text))
        repairer = Repairer(contents, question, "guards")
        sql = candidates([(draft, 0.0)], repairer, question)[0].sql
        assert sorted(run_query(database, sql).rows, key=str) == rows, sql
        settling = [found.end() for found in re.finditer(r" ORDER| LIMIT", draft)]
        for end in (*range(0, len(draft), 1 if engine == "sqlite" else 29), *settling):
            assert repairer.check(draft[:end]).status != "rejected", draft[:end]


STORES = """
CREATE TABLE customers (id INT PRIMARY KEY, name TEXT, city TEXT);
CREATE TABLE stores (id INT PRIMARY KEY, town TEXT);
CREATE TABLE products (id INT PRIMARY KEY, price INT, stock_quantity INT, unit TEXT);
CREATE TABLE orders (id INT PRIMARY KEY, customer_id INT REFERENCES customers (id),
    store_id INT REFERENCES stores (id), product_id INT REFERENCES products (id), quantity INT);
INSERT INTO customers VALUES (1, 'Ana', 'Lisbon'), (2, 'Ben', 'Leeds'), (3, 'Cy', 'Lisbon'), (4, 'Dev', 'LEEDS'),
    (5, 'Eve', 'Lisbon');
INSERT INTO stores VALUES (1, 'Paris'), (2, 'Leeds');
INSERT INTO products VALUES (1, 30, 100, 'mW'), (2, 7, 50, 'MW');
INSERT INTO orders VALUES (1, 1, 1, 1, 1), (2, 1, 1, 2, 2), (3, 2, 2, 2, 3);
CREATE VIEW residents AS SELECT name, city FROM customers;
"""
COMMONEST = "SELECT city FROM customers GROUP BY city ORDER BY count(*) DESC LIMIT 1"
TEMPTATIONS = [
    ("How many purchases did Ana make?", f"SELECT count(*) {JOINED} WHERE name = 'Ana'", [(2,)]),
    ("How many sales in Lisbon?", f"SELECT count(*) {JOINED} WHERE city = 'Lisbon'", [(2,)]),
    ("How many customers made a purchase?", f"SELECT count(DISTINCT c.id) {JOINED}", [(2,)]),
    ("Who in Lisbon made a purchase?", f"SELECT name {JOINED} WHERE city = 'Lisbon'", [("Ana",)]),
    ("Who bought in Lisbon?", f"SELECT name {JOINED} WHERE city = 'Lisbon'", [("Ana",)]),
    ("Who is based in Leeds?", f"SELECT name {JOINED} WHERE city = 'Leeds'", [("Ben",), ("Dev",)]),
    ("Which customers live in Paris?", "SELECT name FROM customers WHERE city = 'Paris'", []),
    ("The revenue?", "SELECT sum(price) FROM orders JOIN products p ON p.id = product_id", [(65,)]),
    ("What is the stock worth?", "SELECT sum(price) FROM products", [(3350,)]),
    ("How many in the top city?", f"SELECT count(*) FROM customers WHERE city = ({COMMONEST})", [(3,)]),
    ("Other towns?", "SELECT town FROM stores EXCEPT SELECT city FROM customers GROUP BY city", [("Paris",)]),
    ("The cities?", "SELECT DISTINCT city FROM customers", [("Leeds",), ("Lisbon",)]),
    ("How many are in MW?", "SELECT count(*) FROM products WHERE unit = 'MW'", [(1,)]),
    ("How many residents in Leeds?", "SELECT count(*) FROM residents WHERE city = 'leeds'", [(2,)]),
]


@pytest.mark.parametrize("engine", ["sqlite", "duckdb", "postgres"])
def test_a_repair_does_not_spoil_the_rows(tmp_path, create, engine):
    database = find_database(
        make(tmp_path / "a.db", STORES) if engine == "sqlite" else create(engine, STORES)
    )
    contents = Contents(database.catalog(), database.stored_texts())
    for text, draft, rows in TEMPTATIONS:
        question = Question(text, "", contents.mentioned(text))
        sql = candidates([(draft, 0.0)], Repairer(contents, question, "guards"), question)[0].sql
        assert sorted(run_query(database, sql).rows) == rows, sql


def test_bits_are_not_bytes(tmp_path, tiny_folder):
    script = "CREATE TABLE t (size TEXT); INSERT INTO t VALUES ('5 Mb'), ('5 MB'), ('5 MB')"
    prompts, path = [], make(tmp_path / "t.sqlite", script)
    model = believing(tiny_folder, {"SELECT count(*) FROM t WHERE size = '5 MB'": 1}, prompts)
    assert model.ask("How many have 5 MB?", path).rows == [(2,)]
    assert "'5 Mb', '5 MB'" in prompts[0][0]
    assert "t.size = '5 MB'\n" in prompts[0][0]
    assert [are_words(own) for own in (["Mbps", "MBps"], ["GB", "gb"], ["No", "NO"])] == [False, True, True]


@pytest.mark.parametrize(("engine", "name"), [("duckdb", "DuckDB"), ("postgres", "PostgreSQL")])
def test_only_a_question_of_time_is_asked_in_the_own_dialect(create, tiny_folder, engine, name):
    script = """CREATE TABLE t (day VARCHAR(10), paid BOOLEAN, due VARCHAR(9));
        INSERT INTO t VALUES ('2024-01-31', true, '2'), ('2024-02-01', true, 'n/a'), ('2024-03-01', true, ''),
            ('2024-04-01', false, '4'), ('2023-01-31', true, '8')"""
    source, prompts = create(engine, script), []
    query = "SELECT sum(due) FROM t WHERE EXTRACT(YEAR FROM day) = 2024 AND paid = 1"
    assert believing(tiny_folder, {query: 1}, prompts).ask("What was paid in 2024?", source).rows == [(2,)]
    believing(tiny_folder, {"SELECT 1": 1}, prompts).write_sql("What was paid?", source)
    assert [re.search(r"one (\w+) query", text)[1] for text, _ in prompts] == [name, "SQLite"]


def test_a_spelling_beyond_the_sample_is_found(tmp_path, tiny_folder):
    rows = "WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 50001) SELECT 'Got  lost' FROM n"
    script = f"CREATE TABLE t (status TEXT); INSERT INTO t {rows}; INSERT INTO t VALUES ('GOT  LOST ')"
    model = believing(tiny_folder, {"SELECT count(*) FROM t WHERE status = 'Got  lost'": 1})
    assert model.ask("How many are lost?", make(tmp_path / "t.sqlite", script)).rows == [(50_002,)]


def test_a_workbook_is_asked_in_plain_names(tmp_path, tiny_folder):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        sheets = {
            "Order Lines": [
                ["Order #", "Shop Code", "Unit Price (€)", "Qty"],
                [1, "a", 2, 3],
                [2, "b", 5, 1],
            ],
            "Our Shops": [["Shop Code", "Group"], ["a", "North"], ["b", "South"]],
        }
        for title, rows in sheets.items():
            sheet = book.add_worksheet(title)
            for at, row in enumerate(rows):
                sheet.write_row(at, 0, row)
    prompts, query = [], "SELECT group_column, sum(unit_price * qty) AS x FROM order_lines GROUP BY 1"
    answer = believing(tiny_folder, {query: 1}, prompts).ask("Revenue by group?", tmp_path / "book.xlsx")
    assert (answer.columns, answer.rows) == (["Group", "x"], [("North", 6), ("South", 5)])
    assert '"Unit Price (€)"' in answer.sql
    assert "FOREIGN KEY (shop_code) REFERENCES our_shops(shop_code)" in prompts[0][0]
    assert '"' not in prompts[0][0]


@pytest.mark.parametrize("key", ["ClientID", '"Client ID"'])
def test_a_key_is_found_under_another_spelling(key):
    catalog = load_catalog(f"CREATE TABLE clients ({key}, name); CREATE TABLE bills (id, client_id)")
    assert [link.end for link in Contents(catalog, None).links["bills"]] == ["clients"]


def test_every_name_gets_a_plain_one_of_its_own():
    headers = [
        "a b",
        "a_b",
        "A-B",
        "aB",
        "Sales (2023)",
        "Sales (2024)",
        "2024",
        "?",
        "!",
        "Größe",
        "名前",
        "select",
    ]
    headers += ['say "hi"', "Date:", "x */ y (*/)"]
    quoted = list(map(SQLITE.quote, headers))
    catalog = load_catalog(f'CREATE TABLE "my table" ({", ".join(quoted)})')
    names = PlainNames(catalog)
    plain = [column.name for column in names.tables[0].columns]
    text = f"SELECT {', '.join(plain)}, date(date), 'my_table' FROM my_table"
    assert (
        names.restore(text) == f"""SELECT {", ".join(quoted)}, date("Date:"), 'my_table' FROM "my table\""""
    )
    checker = PlainChecker(catalog, names)
    assert all(checker.check(text[:end]).status != "rejected" for end in range(len(text)))
    assert checker.check(f"{text} WHERE nosuch = 1").position == len(text) + len(" WHERE ")


def test_wordings_of_one_query_are_alike():
    def same(first, second):
        return wording(first, SQLITE) == wording(second, SQLITE)

    assert same(
        "SELECT x AS a FROM t u WHERE u.y ORDER BY 1", "select X as b\nFROM t AS v WHERE v.y ORDER BY 1"
    )
    assert not same("SELECT 'a'", "SELECT 'A'")
    assert not same("SELECT a.x FROM t a JOIN t b ON 1", "SELECT b.x FROM t a JOIN t b ON 1")
    assert not same("SELECT CAST(x AS int), 1", "SELECT CAST(x AS text), 1")


def test_the_rows_that_queries_agree_on_win(tiny_folder, shop):
    queries = {f"{COUNT} WHERE quantity {test};": 3 for test in ("> 4", "- 4 > 0", "+ 0 > 4")}
    model, question = (
        believing(tiny_folder, queries | {f"{COUNT} WHERE quantity < 4;": 4}),
        "How many orders top 4?",
    )
    assert model.ask(question, shop).rows == [(2,)]
    written = model.write_sql(question, shop)  # it runs nothing, and what it wrote is what runs later
    assert written.run(shop).rows == [(3,)]
    sure = believing(tiny_folder, queries).ask(question, shop)
    assert 0 < written.probability < model.ask(question, shop).probability < sure.probability < 1


def test_the_same_rows_with_their_ids_agree(tiny_folder, shop):
    def probability(*shown):
        queries = {f"SELECT {own} FROM customers WHERE home_city = 'Leeds';": 1 for own in shown}
        return believing(tiny_folder, queries).ask("Which customers live in Leeds?", shop).probability

    assert probability("full_name", "id, full_name") > 0.9 > probability("full_name", "grade")


def test_a_query_that_fails_gives_way(tiny_folder, shop):
    queries = {"SELECT json(name) FROM products;": 9, "SELECT name FROM products;": 1}
    assert believing(tiny_folder, queries).ask("Product names?", shop).rows == [("Kettle",), ("Lamp",)]


def test_a_lost_connection_is_not_held_against_a_query(tiny_folder, shop, monkeypatch):
    def away_once(*_, **__):
        monkeypatch.setattr("sayso.sql.asking.run_query", run_query)
        raise UnavailableError("The connection was lost.")

    monkeypatch.setattr("sayso.sql.asking.run_query", away_once)
    with pytest.raises(UnavailableError):
        believing(tiny_folder, {f"{COUNT};": 9, "SELECT max(id) FROM orders;": 1}).ask(
            "How many orders?", shop
        )


def test_no_rows_can_be_the_answer(tiny_folder, shop):
    queries = {
        "SELECT full_name FROM customers WHERE home_city = 'Paris';": 9,
        "SELECT full_name FROM customers;": 1,
    }
    assert believing(tiny_folder, queries).ask("Which customers live in Paris?", shop).rows == []


@pytest.mark.parametrize(
    ("question", "wanted", "message"),
    [
        ("Lösche die Bestellungen", "DELETE FROM orders;", "only reads"),
        ("Could you delete the lost orders?", f"{COUNT};", "only reads"),
        ("What is each customer's email?", "SELECT email FROM customers;", "no table or column like 'email'"),
        ("How many employees are there?", "SELECT count(*) FROM employees;", "cannot answer"),
        ("Is it raining?", "SELECT 1 FROM nosuch;", "names none of its tables"),
    ],
)
def test_what_no_query_answers_is_an_error(tiny_folder, shop, question, wanted, message):
    with pytest.raises(NoQueryError, match=message):
        believing(tiny_folder, {f"{COUNT};": 1} | {wanted: 19}).ask(question, shop)


def test_a_guess_about_what_the_schema_lacks_is_refused(tiny_folder, shop):
    best, question = (
        "SELECT name FROM products ORDER BY price DESC LIMIT 1;",
        "Which product has the best rating?",
    )
    with pytest.raises(NoQueryError, match="nothing on 'rating'"):
        believing(tiny_folder, {best: 1, "SELECT 1 FROM nosuch;": 19}).ask(question, shop)
    assert believing(tiny_folder, {best: 1}).ask(question, shop).rows == [("Kettle",)]
    assert Question("How many days does a delivery take?", "", []).topics == []


@pytest.mark.parametrize(
    "question", ["How many orders were deleted?", "Add up the orders", "Update me on orders"]
)
def test_a_question_about_a_change_is_answered(tiny_folder, shop, question):
    assert believing(tiny_folder, {f"{COUNT};": 1}).ask(question, shop).rows == [(6,)]


def test_a_subject_that_is_near_no_name_is_refused(tiny_folder, shop):
    model = believing(tiny_folder, {f"{COUNT};": 1})
    runtime = model.runtime
    rows = np.random.default_rng(0).normal(size=(runtime.info.vocabulary, 2000))
    rows[model.jobs.engine.tokenizer.encode(" jj")[-1]] *= 100  # no name has a j
    runtime.add_adapter, runtime.output_rows = print, lambda tokens: rows[tokens]
    with pytest.raises(NoQueryError, match="names none"):
        model.ask("How many jj are there?", shop)
    assert model.ask("How many reorders are there?", shop).rows == [(6,)]  # it shares tokens with orders


def test_any_valid_query_has_a_candidate_that_compiles():
    catalog = load_catalog((DATA / "schema.sql").read_text("utf-8"))
    checker, question = Checker(catalog, strict=True), Question("Who has the most revenue?", "", [])
    repairer = Repairer(Contents(catalog, None), question, "guards")
    queries = [
        line.removesuffix(";")
        for line in (DATA / "valid.txt").read_text("utf-8").splitlines()
        if checker.check(line, final=True).status == "complete"
    ]
    assert len(queries) > 100
    for query in queries:
        found = candidates([(query, 0.0)], repairer, question)
        assert {checker.check(each.sql, final=True).status for each in found} == {"complete"}, query

"""Three untidy workbooks, model-written, for the questions in workloads/business.tsv.

Each is made twice from the same rows: as people save it, and as a tidy database on which the gold queries run.

    python benchmarks/business.py FOLDER
"""

import csv
import itertools
import random
import sqlite3
import sys
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path

import xlsxwriter

FIRST = "Amara Bruno Carmen Dmitri Elif Femi Greta Hiro Ines Jonas Kavya Liam Marta Noor Oscar Priya"
LAST = "Adeyemi Berg Costa Duval Eriksen Fischer Gupta Haddad Ito Jansen Kowalski Lindqvist Moreau Novak"


def people(rng, count):
    return rng.sample([f"{first} {last}" for first in FIRST.split() for last in LAST.split()], count)


def day(rng, year, days):
    return date(year, 1, 1) + timedelta(rng.randrange(days))


def plain(rng, value):
    return value


def any_case(rng, text):
    return rng.choice([text, text, text, text.lower(), text.upper(), f"{text} "])


def money(pattern):
    return lambda rng, value: pattern.format(value)


def dated(pattern):
    return lambda rng, value: value.strftime(pattern) if value else "-"


def yes_no(rng, value):
    return any_case(rng, "Yes" if value else "No")


def wholesale(rng):
    names = "Alder Bakery,Birch Cafe,Cedar Hotel,Dune Deli,Elm Bistro,Fern Foods,Grove Market,Harbour Inn"
    names += ",Iris Catering,Juniper Bar,Kelp Kitchen,Larch Lodge,Maple Diner,Nettle Grocers"
    regions, managers = ["North", "South", "East", "West"], people(rng, 3)
    customers = [
        (f"C{101 + n}", name, regions[n % 4], rng.choice(managers), limit)
        for n, (name, limit) in enumerate(
            zip(names.split(","), rng.sample(range(2000, 30000, 500), 14), strict=True)
        )
    ]
    goods = {
        "Coffee": ["Espresso Beans", "Filter Blend", "Decaf Roast"],
        "Tea": ["Earl Grey", "Sencha", "Chai Mix", "Rooibos"],
        "Equipment": ["Milk Jug", "Hand Grinder"],
    }
    listed = [(name, category) for category, own in goods.items() for name in own]
    products = [
        (f"P-{10 + n}", name, category, rng.randrange(400, 6000) / 100, rng.randrange(5, 300))
        for n, (name, category) in enumerate(listed)
    ]
    orders = []
    for n in range(140):
        product, status = rng.choice(products), rng.choices(["Paid", "Pending", "Cancelled"], [6, 3, 1])[0]
        customer = rng.choices(customers[:12], range(1, 13))[0]
        orders.append(
            (5001 + n, day(rng, 2024, 540), customer[0], product[0], rng.randrange(1, 60), product[3], status)
        )
    return {
        ("customers", "Customer List", None): (
            {
                "id": "Customer ID",
                "name": "Customer Name",
                "region": "Sales Region",
                "manager": "Account Manager",
            }
            | {"credit": ("Credit Limit ($)", money("${:,.2f}"))},
            customers,
        ),
        ("products", "Product Catalog", None): (
            {"code": "Product Code", "name": "Product Name", "category": "Category"}
            | {"price": ("List Price", money("${:.2f}")), "stock": "Units In Stock"},
            products,
        ),
        ("orders", "Sales Orders", "Sales orders, exported from the ledger"): (
            {"id": "Order #", "day": ("Order Date", dated("%m/%d/%Y")), "customer": "Customer ID"}
            | {"product": "Product Code", "quantity": "Qty", "price": ("Unit Price", money("${:.2f}"))}
            | {"status": ("Payment Status", any_case)},
            orders,
        ),
    }


def staff(rng):
    teams = ["Engineering", "Sales", "Finance", "Support", "Marketing"]
    departments = [
        (f"D{n + 1}", team, rng.choice(["Berlin", "Madrid", "Dublin"]), budget)
        for n, (team, budget) in enumerate(
            zip(teams, rng.sample(range(200_000, 900_000, 5000), 5), strict=True)
        )
    ]
    salaries, titles = (
        rng.sample(range(32_000, 118_000, 250), 36),
        ["Analyst", "Manager", "Specialist", "Assistant"],
    )
    employees = [
        (
            *(200 + n, name, rng.choices(departments, [6, 4, 2, 3, 1])[0][0], rng.choice(titles)),
            *(day(rng, 2017, 2900), salaries[n], rng.random() < 0.35),
        )
        for n, name in enumerate(people(rng, 36))
    ]
    claims = [
        (
            *(f"X-{900 + n}", rng.choice(employees[:28])[0], day(rng, 2025, 180)),
            *(rng.choice(["Travel", "Meals", "Software", "Training"]), rng.randrange(900, 140_000) / 100),
            rng.choices(["Approved", "Rejected", "Submitted"], [6, 1, 2])[0],
        )
        for n in range(90)
    ]
    return {
        ("departments", "Departments", None): (
            {"code": "Dept. Code", "name": "Department Name", "office": "Office Location"}
            | {"budget": ("Annual Budget (EUR)", money("€{:,}"))},
            departments,
        ),
        ("employees", "Staff List", "Staff list (confidential)"): (
            {
                "id": "Employee No.",
                "name": "Full Name",
                "department": "Dept. Code",
                "title": ("Job Title", any_case),
            }
            | {"started": ("Start Date", dated("%d.%m.%Y")), "salary": ("Annual Salary", money("€{:,}"))}
            | {"remote": ("Works Remotely?", yes_no)},
            employees,
        ),
        ("claims", "Expense Claims 2025", None): (
            {"id": "Claim Ref", "employee": "Employee No.", "day": ("Date Submitted", dated("%d %b %Y"))}
            | {"kind": ("Expense Type", any_case), "amount": ("Amount (EUR)", money("{:,.2f}"))}
            | {"status": ("Approval Status", any_case)},
            claims,
        ),
    }


def courier(rng):
    ratings = rng.sample(range(30, 50), 9)
    drivers = [
        (n + 1, name, ["Leeds", "York", "Hull"][n % 3], rng.choice(["Van", "Bike", "Truck"]), ratings[n] / 10)
        for n, name in enumerate(people(rng, 9))
    ]
    cities, weights = (
        ["Sheffield", "Bradford", "Harrogate", "Whitby", "Wakefield"],
        rng.sample(range(2, 400), 160),
    )
    parcels = []
    for n in range(160):
        status = rng.choices(["Delivered", "In Transit", "Returned", "Lost"], [14, 4, 2, 1])[0]
        sent = day(rng, 2025, 120)
        parcels.append(
            (
                *(f"TRK{70_000 + 7 * n}", rng.choices(drivers[:8], range(2, 10))[0][0]),
                *(rng.choices(cities, [5, 4, 3, 2, 1])[0], rng.choice(["Standard", "Standard", "Express"])),
                *(weights[n] / 10, rng.randrange(350, 4200) / 100, sent),
                *(sent + timedelta(rng.randrange(1, 7)) if status == "Delivered" else None, status),
            )
        )
    return {
        ("drivers", "Our Drivers", None): (
            {
                "id": "Driver ID",
                "name": "Driver Name",
                "depot": "Home Depot",
                "vehicle": ("Vehicle Type", any_case),
            }
            | {"rating": "Rating (1-5)"},
            drivers,
        ),
        ("parcels", "Parcel Log", None): (
            {"id": "Tracking No", "driver": "Driver ID", "city": ("Destination City", any_case)}
            | {"service": "Service Level", "weight": ("Weight", money("{} kg"))}
            | {"fee": ("Shipping Fee", money("£{:.2f}")), "sent": ("Shipped On", dated("%d/%m/%Y"))}
            | {"arrived": ("Delivered On", dated("%d/%m/%Y")), "status": ("STATUS", any_case)},
            parcels,
        ),
    }


def write(sheets, rng, workbook: Path, tidy: Path) -> None:
    """`sheets` maps (table, sheet, title) to its columns and rows. A column has a header, and may have a style."""
    tidy.unlink(missing_ok=True)
    with xlsxwriter.Workbook(workbook) as book, closing(sqlite3.connect(tidy)) as database, database:
        for (table, name, title), (columns, rows) in sheets.items():
            styled = [(own, plain) if isinstance(own, str) else own for own in columns.values()]
            cells = [[style(rng, v) for (_, style), v in zip(styled, row, strict=True)] for row in rows]
            sheet = book.add_worksheet(name)
            for at, row in enumerate([*([[title], []] if title else []), [h for h, _ in styled], *cells]):
                sheet.write_row(at, 0, row)
            database.execute(f"CREATE TABLE {table} ({', '.join(columns)})")
            database.executemany(
                f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})",
                [[str(v) if isinstance(v, date) else v for v in row] for row in rows],
            )


def questions(folder: Path) -> list[dict]:
    """Writes the workbooks into `folder`."""
    for make in (wholesale, staff, courier):
        rng, name = random.Random(make.__name__), make.__name__
        write(make(rng), rng, folder / f"{name}.xlsx", folder / f"{name}.sqlite")
    with (Path(__file__).parent / "workloads/business.tsv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    return [
        row | {"id": n, "database": folder / f"{row['book']}.xlsx", "tidy": folder / f"{row['book']}.sqlite"}
        for n, row in enumerate(rows)
    ]


def holds_gold(gold: list, rows: list, ordered: bool) -> bool:
    """Whether some of the answer's columns are the gold rows, to the cent and in any case. Others may stand beside."""

    def cell(value):
        return str(round(float(value), 2) if isinstance(value, int | float) else value).strip().casefold()

    def arranged(table, columns):
        picked = [[cell(row[column]) for column in columns] for row in table]
        return picked if ordered else sorted(picked)

    if len(gold) != len(rows):
        return False
    width = len(gold[0])
    fitting = [
        [i for i in range(len(rows[0])) if arranged(rows, [i]) == arranged(gold, [c])] for c in range(width)
    ]
    return any(
        arranged(rows, columns) == arranged(gold, range(width)) for columns in itertools.product(*fitting)
    )


if __name__ == "__main__":
    questions(Path(sys.argv[1]))

"""Stands in for a person in the tutorial: fills in a workbook of `sayso sample` from answered.csv.

python fill.py todo.xlsx
"""

import csv
import sys
from pathlib import Path

import openpyxl

with Path(__file__).with_name("answered.csv").open(encoding="utf-8", newline="") as file:
    answers = {row["message"]: row for row in csv.DictReader(file)}

book = openpyxl.load_workbook(sys.argv[1])
header, *rows = book["Rows"].iter_rows()
for row in rows:
    cells = {name.value: cell for name, cell in zip(header, row, strict=True)}
    for field in ("team", "refund"):
        cells[field].value = answers[cells["message"].value][field]
book.save(sys.argv[1])

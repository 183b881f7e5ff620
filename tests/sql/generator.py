"""Random queries over a handful of names, so that scopes collide as often as they can."""

import random
import re
from collections.abc import Iterator

# The first choice of each rule is the way out of recursion.
_RULES = {
    "query": ["<core>", "<core>", "<core> <tail>", "<core> UNION <core> <tail>", "WITH <ctes> <core> <tail>"],
    "ctes": ["<cte>", "<cte>, <cte>"],
    "cte": ["<cte_name> AS (<query>)", "<cte_name>(<alias>) AS (<query>)"],
    "cte_name": ["c", "c", "d", "link"],
    "core": [
        "SELECT <results> FROM <from>",
        "SELECT <result> FROM <from> WHERE <value>",
        "SELECT <results> FROM <from> GROUP BY <value> HAVING <value>",
        "SELECT <result>",
        "VALUES (<value>)",
    ],
    "tail": ["", "ORDER BY <value>", "ORDER BY <column> DESC LIMIT 1", "LIMIT <value>"],
    "results": ["<result>", "<result>", "<result>, <result>"],
    "result": ["<column>", "*", "<table_alias>.*", "<value>", "<value> AS <alias>", "1 <alias>"],
    "from": ["<item>", "<item>", "<from>, <item>", "<from> <join> <item> <on>"],
    "join": ["JOIN", "JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN", "NATURAL JOIN"],
    "on": ["", "ON <value>", "USING (<name>)", "USING (a, b)"],
    "item": ["<table> <as>", "<table> <as>", "(<query>) <as>", "(<from>) <as>", "json_each(<value>) <as>"],
    "as": ["", "", "<table_alias>", "AS <table_alias>"],
    "table": [*["pair", "link"] * 4, "main.link", "c", "d"],
    "table_alias": ["t", "t", "link", "pair", "c"],
    "alias": ["a", "b", "n", "note", "true", "rowid"],
    "name": [*"aaaaaaaaabbb", "b", "n", "note", "rowid", "column1", "value", "true", '"a"', "[a:1]"],
    "column": ["<name>", "<name>", "<name>", "<table_alias>.<name>", "main.<table_alias>.<name>"],
    "value": [
        *["<column>"] * 4,
        "2.5",
        "(<value>)",
        "<value> = <value>",
        "<column> COLLATE nocase",
        "likely(<value>)",
        "max(<value>)",
        "sum(<value>) OVER (ORDER BY <value>)",
        "(<query>)",
        "EXISTS (<query>)",
        "<value> IN <table>",
    ],
}


def random_queries(count: int, seed: int) -> Iterator[str]:
    rng = random.Random(seed)

    def expand(rule: str, depth: int) -> str:
        choice = (
            rng.choice(_RULES[rule])
            if rng.random() > depth / 9 or "<" not in _RULES[rule][-1]
            else _RULES[rule][0]
        )
        return re.sub(r"<(\w+)>", lambda part: expand(part[1], depth + 1), choice)

    return (expand("query", 0) for _ in range(count))

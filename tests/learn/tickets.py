"""Made-up labelled rows that even a model with random weights can learn."""

import random

import sayso

TEAMS = {"billing": "invoice charged", "shipping": "PARCEL LOST", "technical": "404 #500 @@"}

SCHEMA = {
    "team": sayso.Choice("Which team should handle this?", list(TEAMS)),
    "urgent": sayso.YesNo("Is it urgent?"),
    "anger": sayso.Score("How angry is the customer?", ["calm", "annoyed", "furious"]),
}


def tickets(count: int, seed: int = 0) -> list[dict]:
    """The text shows the team and the urgency. The anger is noise."""
    rng, rows = random.Random(seed), []
    for number in range(count):
        team, urgent = rng.choice(list(TEAMS)), rng.random() < 0.5
        state = f"{seed}-{number} {TEAMS[team]} {TEAMS[team]}" + "!!!!!!" * urgent
        rows.append({"state": state, "gold": {"team": team, "urgent": urgent, "anger": rng.randrange(3)}})
    return rows

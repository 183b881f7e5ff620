"""From what the model writes to the one query that answers: names, search, repairs and the choice."""

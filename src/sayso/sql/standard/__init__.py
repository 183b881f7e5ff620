"""What DuckDB and PostgreSQL share: PostgreSQL's tokens, grammar and rules of scope, and a worker as the judge."""

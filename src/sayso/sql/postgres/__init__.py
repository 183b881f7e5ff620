"""PostgreSQL servers. Only the worker imports the driver, and connects."""

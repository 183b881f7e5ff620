"""SQLite: files, copies of tables, and schemas that are given as text."""

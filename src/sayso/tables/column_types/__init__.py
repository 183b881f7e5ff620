"""Types a table's columns for SQL. A cell may be read in several ways, and the column settles on one."""

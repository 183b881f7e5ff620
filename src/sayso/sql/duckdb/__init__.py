"""DuckDB files, and Parquet through DuckDB. Only the worker imports the library."""

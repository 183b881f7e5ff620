from sayso.sql.sqlite_file import database_path

__all__ = ["database_path"]

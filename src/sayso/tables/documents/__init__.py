"""The text of a PDF, Word file, email or web page. Only the file's own bytes are read: no link is followed."""

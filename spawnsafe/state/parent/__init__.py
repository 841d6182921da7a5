"""The parent's side: it walks the program's values into a table."""

"""A worker's side: it matches its own objects to the table, and in fix mode updates them."""

"""How each sort of object is taken apart, made empty and filled in."""

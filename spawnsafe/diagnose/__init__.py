"""From an object, or from a pickle that would not load, to findings."""

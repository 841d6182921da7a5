"""One payload: its roots, its pickling with repairs, and its loading with explanations."""

"""Adapters for pools that are not the standard library's. Each loads when the program imports that pool."""

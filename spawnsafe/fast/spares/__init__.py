"""Spawned interpreters that wait to become workers, where there is no template."""

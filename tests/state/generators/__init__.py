"""Seeded composers of programs. Each program holds many independent pieces, and prints a line for each."""

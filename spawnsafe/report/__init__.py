"""Findings as plain data, their text, and the ways in which they reach the user."""

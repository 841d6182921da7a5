"""What every layer stands on: the mode, and files and memory shared between processes.

A worker imports parts of spawnsafe before the user's code, so modules on that path avoid `typing`.
"""

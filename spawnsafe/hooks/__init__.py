"""The patches on multiprocessing, one module or folder for each channel.

The modules that hold them stay small, and load the rest when a channel is first used.
"""

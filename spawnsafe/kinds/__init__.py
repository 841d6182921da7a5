"""One entry per kind of culprit: how to recognise, explain and carry it.

Diagnosis and repair both ask `judge`, so a report is right about what fix mode would do.
"""

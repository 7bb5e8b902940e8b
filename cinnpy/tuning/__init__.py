"""The calls that run a search on real devices, and hand over a checked result.

Start with `tasks.py`, which has `tune`.
"""

"""The search: one loop over problems, strategies, runners and studies.

Start with `evolution.py`, and then read `study.py`, `loop.py` and `final.py`.
"""

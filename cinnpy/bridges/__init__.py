"""Other tools' formats and hooks. Features, data, models, search and evaluation import none of it.

`readers.py` is where `load_dataset` comes in.
"""

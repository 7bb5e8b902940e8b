"""The features of a GPU kernel. `kernel.py` gathers them from the other files."""

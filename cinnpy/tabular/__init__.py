"""Reads the cells of CSV, JSON and Parquet files. What the columns mean is left to the caller."""

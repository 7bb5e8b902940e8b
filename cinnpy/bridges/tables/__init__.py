"""Tables of knobs and times: CSV, JSON and Parquet files, and those of Kernel Tuner."""

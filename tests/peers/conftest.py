import os

# Triton reads this once, when it is imported.
os.environ["TRITON_INTERPRET"] = "1"

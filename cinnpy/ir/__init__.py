"""The loop IR: `nodes` is the grammar, and each other module does one thing with it."""

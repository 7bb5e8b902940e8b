"""Two features of the loop nest.

cinnpy train --features full+shape --plugin my_features.py -o model.ubj
"""

import cinnpy

DEFINITIONS = {
    "real_loops": "Loops of more than one iteration",
    "short_loops": "Loops of two or three iterations",
}


@cinnpy.register_features("shape", DEFINITIONS)
def shape(walk):
    lengths = [loop.length for loop in walk.loops]  # Each is a column: one number a candidate.
    return {
        "real_loops": sum(length > 1 for length in lengths),
        "short_loops": sum((length > 1) & (length < 4) for length in lengths),
    }

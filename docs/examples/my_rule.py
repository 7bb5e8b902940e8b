"""A sketch that runs an elementwise stage on one core, in strips.

cinnpy tune relu:shape=4096 --plugin my_rule.py
"""

import cinnpy


@cinnpy.register_rule
def strips(draft, stage):
    loops = draft.schedule.loops(stage)
    if draft.target.is_gpu or not loops or draft.definition(stage).reduce_axes:
        return False
    width = draft.knob(f"{stage}.strip", [8, 16, 32, 64])
    draft.schedule = draft.schedule.split(loops[-1], [width]).vectorize(f"{loops[-1]}.1")
    return True

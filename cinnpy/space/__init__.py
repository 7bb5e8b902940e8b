"""What a search may try: rules make sketches, and sketches give populations of candidates."""

from cinnpy.space.candidates import Candidate, Candidates
from cinnpy.space.draft import Draft
from cinnpy.space.knobs import KnobSpace, knob_space
from cinnpy.space.rules import register_rule, search_space
from cinnpy.space.sketch import Sketch
from cinnpy.space.space import EmptySpaceError, SearchSpace, Space
from cinnpy.space.table import Table

__all__ = [
    "Candidate",
    "Candidates",
    "Draft",
    "EmptySpaceError",
    "KnobSpace",
    "SearchSpace",
    "Sketch",
    "Space",
    "Table",
    "knob_space",
    "register_rule",
    "search_space",
]

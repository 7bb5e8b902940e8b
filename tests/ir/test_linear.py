import numpy as np

from cinnpy.ir import nodes as ir
from cinnpy.ir.evaluate import Evaluator
from cinnpy.ir.linear import Linear, SumReader, linear, sum_range

i, j, t = ir.Var("i"), ir.Var("j"), ir.Knob("t")
RANGES = {i: (0, 2), j: (1, 7)}


def test_like_terms_are_collected():
    assert linear(3 * i + j + -i) == Linear({i: 2, j: 1})
    assert linear(4 * (i + 2) - j // 3 + j - j) == Linear({i: 4, j // 3: -1}, 8)


def test_integers_formulas_and_columns_give_the_same_range():
    """The step of i is t - 3, which is -2, 0 and 2 for these values of t."""
    index, number = (t - 3) * i + 5 - j, Evaluator({"t": np.array([1, 3, 5])})
    right = [[-6, -2, -2], [4, 4, 8]]

    form = linear(index)
    formulas = sum_range(form.terms.items(), form.offset, RANGES.get)
    assert [number(end).tolist() for end in formulas] == right

    terms, offset = SumReader(lambda part: None if part.variables else number(part))(index)
    assert [end.tolist() for end in sum_range(terms, offset, RANGES.get)] == right

    assert sum_range([(i, -2), (j, -1)], 5, RANGES.get) == (-6, 4)

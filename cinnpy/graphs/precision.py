"""Which tensors of a 16-bit network are kept in float32.

An exporter spells a norm out as Sub, Pow, ReduceMean and so on, each with a float16 result. But
the square of 300 is already beyond float16. ONNX Runtime's CPU does such a run of nodes in
float32, and so do we. A tensor is rounded to 16 bits only

- by a Cast, or as an output, because the file asks for it;
- as a product's operand, because tensor cores need that;
- as a product's result, after its epilogue, because those are the large ones. One that is reduced
  next, such as the masked scores of a softmax, is not.
"""

from dataclasses import replace

from cinnpy.graphs.dataflow import Dataflow, Stage, factors
from cinnpy.ir.dtypes import is_half


def with_wide_intermediates(flow: Dataflow) -> Dataflow:
    """Return the flow with float32 for each 16-bit tensor that need not be rounded."""
    products = {stage.name for stage in flow.stages if factors(stage)}

    def is_rounded(stage: Stage) -> bool:
        readers = flow.readers[stage.name]
        if is_cast(stage) or stage.name in flow.outputs or any(map(factors, readers)):
            return True
        is_epilogue = not products.isdisjoint(stage.reads)
        return is_epilogue and not any(reader.reduce_axes for reader in readers)

    wide = {s.name for s in flow.stages if is_half(s.buffer.dtype) and not is_rounded(s)}

    def widened(stage: Stage) -> Stage:
        if stage.name in wide:
            stage = replace(stage, buffer=replace(stage.buffer, dtype="float32"))
        return stage.with_loads(lambda x: replace(x, type="float32") if x.buffer in wide else x)

    return flow.with_stages(map(widened, flow.stages)) if wide else flow


def is_cast(stage: Stage) -> bool:
    """Return whether the stage's last step is a conversion that the file spells out."""
    return bool(stage.nodes) and stage.nodes[-1].operator in ("Cast", "CastLike")

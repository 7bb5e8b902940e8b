"""Does one more feature find the best kernel sooner, on a GPU that the model has not seen?"""

from matplotlib import pyplot

import cinnpy


class MyModel(cinnpy.FeatureModel):
    """The default model, which also sees how many sums an SM holds for each of its warps."""

    def frame(self, candidates):
        features = super().frame(candidates)
        sums = features["local_bytes"] * features["threads_per_block"] * features["resident_blocks"]
        return features.assign(sums_per_warp=sums / features["active_warps"])


models = {"default": "xgboost", "mine": MyModel}
result = cinnpy.replay("gpu-spaces", model=models, hold_out="device", trials=32, seeds=5)
print(result, result.difference("mine", "default"), sep="\n\n")
result.save("mine.json")

figure, (left, right) = pyplot.subplots(1, 2, figsize=(11, 4), layout="constrained")
cinnpy.plots.replay_curves(result, ax=left)
cinnpy.plots.leads(result, "default", ax=right)
figure.savefig("mine.png")

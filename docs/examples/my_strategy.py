"""A strategy of your own, against cinnpy's, on a function of your own."""

import math

import cinnpy


@cinnpy.register_strategy
class MutateTheLeaders:
    def propose(self, space, history, count, rng):
        mutants = space.mutate(list(history.leaders(3)) * 20, rng)
        return history.unseen([*mutants, *space.sample(100, rng)])[:count]


def run(config):
    """Made-up seconds. Time your kernel here."""
    waste = abs(math.log2(config["block"] / 64)) + abs(config["unroll"] - 5) / 4
    return 1e-3 * (1 + waste + (config["order"] == "col"))


if __name__ == "__main__":
    knobs = {"block": range(8, 513, 8), "unroll": range(1, 17), "order": ["row", "col"]}
    space = cinnpy.knob_space("mine", knobs, [lambda c: c["block"] * c["unroll"] <= 2048])
    curves = {
        name: [cinnpy.tune_function(run, space, 30, strategy=each, seed=n).curve for n in range(3)]
        for name, each in {"mine": MutateTheLeaders(), "cinnpy": "evolution"}.items()
    }
    cinnpy.plots.save(cinnpy.plots.best_so_far(curves).figure, "strategies.png")

"""How well the model ranks MetaSchedule's records: held out, and trained on Ansor's logs alone."""

import argparse

import cinnpy
from cinnpy.evaluation.metrics import RANKING_METRICS
from experiments.common import markdown, progress

ANSOR = ["roller-v100", "mmperf-sm80"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", default="metaschedule-a100")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    data = cinnpy.load_dataset(options.data)
    common = {"seeds": options.seeds, "report": progress}

    print("Trained on the database's other workloads")
    held_out = cinnpy.evaluate(data, ["xgboost", "common-knobs", "analytical", "cinn"], **common)
    markdown(held_out.means[list(RANKING_METRICS)])
    markdown(held_out.difference("xgboost", "common-knobs").dropna())

    print(f"Trained on {' and '.join(ANSOR)} alone")
    markdown(cinnpy.evaluate(ANSOR, test=data, **common).means[list(RANKING_METRICS)])


if __name__ == "__main__":
    main()

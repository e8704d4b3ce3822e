"""F1 on each set's test/ after training on its train/, through the commands that users run."""

import argparse
import json
from pathlib import Path

from datasets import SETS, accuracy_of, command, hardware, verdict

TARGETS = {
    "cfos-lightsheet": 0.62,
    "microglia-lightsheet": 0.95,
    "cfos-hippocampus": 0.86,
    "tracer-macaque": 0.85,
    "iba1-dab": 0.8,
    "nissl-mouse": 0.93,
    "nissl-rat": 0.79,
    "dsb2018-fluo": 0.965,
    "dsb2018-small": 0.93,
    "nuclei-lightsheet": 0.82,
    "embryo": 0.94,
}
# How far a count may be from the truth.
COUNT_ERRORS = dict.fromkeys(TARGETS, 0.1) | {"cfos-lightsheet": 0.3}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the sets")
    parser.add_argument("models", type=Path, help="where to keep the models, as SET-SEED")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--minutes", type=float, default=2)
    args = parser.parse_args()
    print(hardware())
    for name in args.sets:
        folder = args.data / name
        for seed in args.seeds:
            model = args.models / f"{name}-{seed}"
            budget = ["--minutes", args.minutes, "--seed", seed, "--no-masks"]
            _, seconds = command(
                "train", folder / "train", "-o", model, *SETS[name].options, *budget
            )
            steps = json.loads((model / "card.json").read_text())["training"]["steps"]
            f1, count = accuracy_of(name, folder / "test", "--model", model)
            counted = "met" if abs(count - 1) <= COUNT_ERRORS[name] else "MISSED"
            print(
                f"{name} seed {seed}: F1 {f1:.3f} ({verdict(f1, TARGETS[name])}), "
                f"count {count:.2f} ({counted}), {steps} steps in {seconds:.0f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()

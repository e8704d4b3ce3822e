"""F1 on each set's test/ after training on its train/, through the commands that users run."""

import argparse
import json
from pathlib import Path

from datasets import SETS, command, f1_of, hardware, verdict

TARGETS = {"nuclei-lightsheet": 0.81, "embryo": 0.93, "nissl-mouse": 0.90, "nissl-rat": 0.75}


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
            f1 = f1_of(name, folder / "test", "--model", model)
            print(
                f"{name} seed {seed}: F1 {f1:.3f} ({verdict(f1, TARGETS[name])}), "
                f"{steps} steps in {seconds:.0f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()

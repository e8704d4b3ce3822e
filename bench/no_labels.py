"""F1 on each set's test/ without training: the bundled model, and the blob detector alone."""

import argparse
from functools import partial
from pathlib import Path

from datasets import SETS, accuracy_of, f1_of, hardware, verdict

TARGETS = {
    "cfos-lightsheet": 0.55,
    "microglia-lightsheet": 0.9,
    "cfos-hippocampus": 0.72,
    "tracer-macaque": 0.6,
    "iba1-dab": 0.5,
    "nissl-mouse": 0.9,
    "nissl-rat": 0.77,
    "dsb2018-fluo": 0.955,
    "dsb2018-small": 0.92,
    "nuclei-lightsheet": 0.79,
    "embryo": 0.93,
}
# What a diameter that is 25% off may cost.
TARGET_LOSS = 0.05


def guessed(run):
    try:
        return f"{run()[0]:.3f}"
    except SystemExit as refusal:
        return f"refused ({str(refusal).strip()})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the sets")
    parser.add_argument("--split", default="test")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--model", default="bundled", help="or one from `jaxcell pretrain`")
    parser.add_argument("--brief", action="store_true", help="the first figure alone")
    args = parser.parse_args()
    print(hardware())
    for name in args.sets:
        known, folder = SETS[name], args.data / name / args.split
        run = partial(accuracy_of, name, folder, "--model", args.model)
        f1, count = run("--diameter", known.diameter)
        print(f"{name}: F1 {f1:.3f} ({verdict(f1, TARGETS[name])}), count {count:.2f}", flush=True)
        if args.brief:
            continue
        small, large = (run("--diameter", known.diameter * error)[0] for error in (0.75, 1.25))
        robust = "met" if f1 - min(small, large) <= TARGET_LOSS else "MISSED"
        dark = ["--dark"] * known.dark
        blobs = f1_of(name, folder, "--model", "none", "--diameter", known.diameter, *dark)
        print(
            f"  diameter 25% off {small:.3f} and {large:.3f} ({robust}); "
            f"diameter guessed {guessed(run)}; --model none {blobs:.3f}",
            flush=True,
        )


if __name__ == "__main__":
    main()

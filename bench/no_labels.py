"""F1 on each set's test/ without training: the bundled model, and the blob detector alone."""

import argparse
from pathlib import Path

from datasets import SETS, f1_of, hardware, verdict

TARGETS = {"nuclei-lightsheet": 0.75, "embryo": 0.92, "nissl-mouse": 0.85, "nissl-rat": 0.66}
# What a diameter that is 25% off may cost.
TARGET_LOSS = 0.05


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the sets")
    parser.add_argument("--split", default="test")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    args = parser.parse_args()
    print(hardware())
    for name in args.sets:
        known, folder = SETS[name], args.data / name / args.split
        f1, small, large = (
            f1_of(name, folder, "--diameter", known.diameter * error) for error in (1, 0.75, 1.25)
        )
        robust = "met" if f1 - min(small, large) <= TARGET_LOSS else "MISSED"
        dark = ["--dark"] * name.startswith("nissl")
        blobs = f1_of(name, folder, "--model", "none", "--diameter", known.diameter, *dark)
        print(
            f"{name}: bundled {f1:.3f} ({verdict(f1, TARGETS[name])}); diameter 25% off "
            f"{small:.3f} and {large:.3f} ({robust}); diameter guessed {f1_of(name, folder):.3f}; "
            f"--model none {blobs:.3f}",
            flush=True,
        )


if __name__ == "__main__":
    main()

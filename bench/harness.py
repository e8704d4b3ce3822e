"""Time every command and its API call, beside the peers. gpu.py is for an accelerator.

It prints the tables of docs/benchmarks.md, and saves every figure as JSON. It needs Linux.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from cases import CASES
from datasets import measured, processor, run

HERE = Path(__file__).parent
BASELINE = [sys.executable, "-c", "import jax.numpy as jnp; jnp.zeros(1).block_until_ready()"]
# Shares of the baseline's time, and of the usual input's.
HELP, SMALL_VOLUME, TENFOLD = 0.6, 5, 12
# A case, and the share of another's rate that it should reach.
SHARES = {
    "500 small planes": ("one large plane", 0.7),
    "500 small volumes": ("odd shape × 10", 0.7),
    "whole brain in 2 GB": ("whole brain", 0.8),
}
# Calls longer than this are not repeated: their compiling hardly counts.
LONG_SECONDS = 10


def command_line(function, job, output):
    words = [sys.executable, "-m", "jaxcell", function, *job.inputs]
    words += [*["-o"] * (function != "convert"), output] * bool(output)
    for name, value in job.options.items():
        text = ",".join(map(str, value)) if isinstance(value, tuple | list) else value
        words += [f"--{name.replace('_', '-')}", text]
    return words


def probe(function, job, folder, calls):
    outputs = [job.output and folder / f"call{i}" / job.output for i in range(calls)]
    spec = {"function": function, "inputs": job.inputs, "options": job.options, "outputs": outputs}
    (folder / "job.json").write_text(json.dumps(spec, default=str))
    return json.loads(
        run(sys.executable, HERE / "probe.py", folder / "job.json")[0].splitlines()[-1]
    )


def peer_rate(peer, job, folder, args, known={}):  # noqa: B006
    """A network's forward pass takes the same time on any image, so it is timed once."""
    if peer != "unet" or peer not in known:
        np.save(folder / "part.npy", job.part)
        geometry = [
            "--voxel-size",
            *job.options["voxel_size"],
            "--diameter",
            job.options["diameter"],
        ]
        output, _ = run(args.peers_python, HERE / "peers.py", peer, folder / "part.npy", *geometry)
        known[peer] = float(output.split()[-1])
    return known[peer]


def measure(case, scale, args):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        job = case.make(folder, scale, args)
        os.sync()
        row = {"amount": job.amount, "unit": job.unit}
        # A short command is timed again, once the system has its libraries at hand.
        for i in range(3):
            words = command_line(case.function, job, job.output and folder / f"c{i}" / job.output)
            seconds, peak = measured(*words)
            row |= {"command_s": min(seconds, row.get("command_s", seconds)), "gb": peak / 1e9}
            if seconds > 4:
                break
        if job.output and job.output.endswith(".html"):
            row["page_mb"] = (folder / "c0" / job.output).stat().st_size / 1e6
        if case.through_api:
            row |= probe(case.function, job, folder, 1 + (row["command_s"] < LONG_SECONDS))
        row["rate"] = job.amount / row["command_s"]
        row["ratios"] = {
            peer: row["rate"] / peer_rate(peer, job, folder, args)
            for peer in (case.peers if args.peers_python else ())
        }
    return row


def targets(rows, start):
    """What was aimed at, what was measured, the target, and whether more is better."""
    yield "`--help`, over starting JAX", start["help_s"] / start["jax_s"], HELP, False
    for name, row in rows.items():
        for peer, ratio in row["ratios"].items():
            if target := CASES[name.removesuffix(" × 10")].peers[peer]:
                yield f"{name}, over `{peer}`", ratio, target, True
        if name == "one small volume":
            yield (
                f"{name}, over starting JAX",
                row["command_s"] / start["jax_s"],
                SMALL_VOLUME,
                False,
            )
        twin, share = SHARES.get(name, (None, None))
        if twin in rows:
            yield (
                f"{name}, share of the rate of {twin}",
                row["rate"] / rows[twin]["rate"],
                share,
                True,
            )
    growths = {
        name: max(
            rows[f"{name} × 10"][key] / row[key] for key in ("command_s", "first_s") if key in row
        )
        for name, row in rows.items()
        if f"{name} × 10" in rows
    }
    if growths:
        worst = max(growths, key=growths.get)
        yield f"Time at ten times the input; the worst is {worst}", growths[worst], TENFOLD, False


def markdown(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(cell, line)) + " |" for line in lines) + "\n"


def cell(value):
    if isinstance(value, float):
        return f"{value:.0f}" if value >= 100 else f"{value:.1f}" if value >= 2 else f"{value:.2f}"
    return "" if value is None else str(value)


def line_of(name, row):
    row = {"first_s": None, "steady_s": None, "compilations": 0, "stages_s": {}} | row
    stages = sorted(row["stages_s"].items(), key=lambda stage: -stage[1])[:3]
    return [
        name,
        f"{row['amount']:.3g} {row['unit']}",
        *(row["command_s"], row["rate"], row["gb"]),
        *(row["first_s"], row["steady_s"] if row["steady_s"] != row["first_s"] else None),
        f"{row['compile_s']:.1f} ({row['compilations']})" if row["compilations"] else "",
        ", ".join(f"{stage} {seconds:.1f}" for stage, seconds in stages if seconds >= 0.05),
        ", ".join(f"{ratio:.3g}× `{peer}`" for peer, ratio in row["ratios"].items()),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the sets' folder, for real textures")
    parser.add_argument("--peers-python", help="a Python that has requirements.txt")
    parser.add_argument("--only", nargs="+", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--json", type=Path, default=Path("speed.json"))
    args = parser.parse_args()
    args.shared = Path((shared := tempfile.TemporaryDirectory()).name)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every start compiles JAX's source
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    machine = {"processor": processor()} | json.loads(run(sys.executable, HERE / "probe.py")[0])
    print(
        "{processor}; {device}; jax {jax}; {gflops:.0f} GFLOP/s, {gb_per_s:.0f} GB/s\n".format(
            **machine
        )
    )
    commands = {"jax_s": BASELINE, "help_s": [sys.executable, "-m", "jaxcell", "--help"]}
    start = {key: min(run(*words)[1] for _ in range(5)) for key, words in commands.items()}
    rows = {}
    for name in args.only or CASES:
        for scale in CASES[name].scales:
            title = name + " × 10" * (scale > 1)
            rows[title] = measure(CASES[name], scale, args)
            print(*map(cell, line_of(title, rows[title])), sep=" | ", file=sys.stderr, flush=True)
            args.json.write_text(json.dumps({"machine": machine, "start": start, "cases": rows}))
    shared.cleanup()
    aims = [
        [
            what,
            value,
            f"at {'least' if more else 'most'} {target:g}",
            "met" if (value >= target) == more else "**missed**",
        ]
        for what, value, target, more in targets(rows, start)
    ]
    print(markdown(["", "Measured", "Target", ""], aims))
    header = "Case, Size, Command, Rate, GB, API, Again, Compiling, Stages, Beside peers"
    print(markdown(header.split(", "), [line_of(name, row) for name, row in rows.items()]))


if __name__ == "__main__":
    main()

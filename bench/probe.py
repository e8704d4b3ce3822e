"""Time one call of the API in this process, for harness.py: python probe.py JOB.json"""

import importlib
import json
import sys
import time
from collections import Counter
from functools import wraps
from pathlib import Path

import jaxcell

# Where each stage's time is taken. Stages overlap, so these are seconds of threads.
SEARCH = {
    "levels": ["models.detector:Detector.levels", "models.sample:Sample.of"],
    "guessing": ["detection.guesses.polarity:looks_dark"],
    "reading": ["detection.scan:Scan.read"],
    "network": ["detection.scan:Scan.draw"],
    "peaks": ["detection.scan:Scan.peaks"],
    "merging": ["detection.pipeline:spooled"],
}
READING = {"reading": ["io.located:read_marks"]}
DRAWING = {"figures": ["matplotlib.figure:Figure.savefig"]}
FITTING = {
    "fitting": ["training.procedure:fit_model"],
    "tuning": ["training.procedure:tune_detector"],
}
STAGES = {
    "detect": SEARCH,
    "suggest": SEARCH,
    "segment": SEARCH | {"outlining": ["segmentation.results:Segmentation.finish"]},
    "train": FITTING,
    "crossval": FITTING,
    "colocalise": READING | {"matching": ["detection.colocalisation:match_points"]},
    "heatmap": READING | DRAWING,
    "evaluate": READING | {"matching": ["metrics.matching:Comparison.scores"]},
    "map": READING | DRAWING,
    "register": {"shrinking": ["atlas.registration:shrunk"], "ANTs": ["atlas.alignment:align"]},
    "count": READING | {"volumes": ["atlas.parcellations:Parcellation.sizes"]},
    "layers": READING | DRAWING,
    "stereology": READING | {"boxes": ["commands.stereology:box_of"]},
    "cohort": DRAWING | {"networks": ["statistics.networks:Network.small_world"]},
    "report": READING | DRAWING | {"search": ["reporting.shown:Shown.search_again"]},
}
seconds, compiled = Counter(), []


def watch(stage, place):
    module, path = place.split(":")
    owner = importlib.import_module(module if "matplotlib" in module else f"jaxcell.{module}")
    *above, name = path.split(".")
    for part in above:
        owner = getattr(owner, part)
    function = getattr(owner, name)

    @wraps(function)
    def timed(*args, **kwargs):
        start = time.perf_counter()
        result = function(*args, **kwargs)
        if stage == "network":
            result.centres.block_until_ready()
        seconds[stage] += time.perf_counter() - start
        return result

    setattr(owner, name, timed)


def note_compiling(event, duration, **_):
    if event.startswith("/jax/core/compile/"):
        compiled.append((event, duration))


def limits():
    """The matrix-product rate in GFLOP/s, and the bandwidth of a copy in GB/s."""
    import jax

    def best(function, *arrays):
        times = []
        for _ in range(12):
            start = time.perf_counter()
            arrays = (jax.block_until_ready(function(*arrays)), *arrays[1:])
            times.append(time.perf_counter() - start)
        return min(times)

    side = 2048 if jax.default_backend() == "cpu" else 16384
    square, long = jax.numpy.full((side, side), 1 / side), jax.numpy.ones(1 << 27)
    return {
        "device": jax.devices()[0].device_kind,
        "backend": jax.default_backend(),
        "jax": jax.__version__,
        "gflops": 2 * side**3 / best(jax.jit(lambda a, b: a @ b), square, square) / 1e9,
        "gb_per_s": 2 * long.nbytes / best(jax.jit(lambda a: a + 1, donate_argnums=0), long) / 1e9,
    }


def main(job):
    start, name, calls = time.perf_counter(), job["function"], []
    function = getattr(jaxcell, name)
    for stage, places in STAGES.get(name, {}).items():
        for place in places:
            watch(stage, place)
    if name == "report" or "jax" in sys.modules:
        importlib.import_module("jax.monitoring").register_event_duration_secs_listener(
            note_compiling
        )
    for output in job["outputs"]:
        seconds.clear()
        function(*job["inputs"], *[output] * bool(output), **job["options"])
        calls.append(time.perf_counter() - start)
        start = time.perf_counter()
    return {
        "first_s": calls[0],
        "steady_s": calls[-1],
        "compile_s": sum(duration for _, duration in compiled),
        "compilations": sum("backend_compile" in event for event, _ in compiled),
        "api_gb": int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
        / 976_562,
        "stages_s": dict(seconds),
    }


if __name__ == "__main__":
    print(json.dumps(main(json.loads(Path(sys.argv[1]).read_text())) if sys.argv[1:] else limits()))

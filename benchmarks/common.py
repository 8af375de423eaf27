"""What the benchmarks share: the assets, a timer and Markdown tables."""

import functools
import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from timer import seconds

import detpost
from detpost.pipeline import Frame

ROOT = Path(__file__).parent.parent
ASSETS = Path(os.environ.get("DETPOST_ASSETS", ROOT.parent / "shared")).resolve()
COCO, LABELS = ASSETS / "data/coco/images", ASSETS / "data/coco/instances.json"
PHOTOS = sorted(COCO.glob("*.jpg"))
YOLOX = ASSETS / "models/yolox_nano.onnx"


@functools.cache
def scratch():
    """A folder that goes when the process ends."""
    return tempfile.TemporaryDirectory(prefix="detpost-bench-")


@functools.cache
def real_candidates(model, floor, first=100, count=40):
    """What a model proposes above a score, for each of some photos."""
    pipeline = detpost.Pipeline.from_config(None, ASSETS / "models" / f"{model}.onnx")
    return [pipeline.propose(Frame(detpost.read_image(path)), floor) for path in PHOTOS[first : first + count]]


def clustered(count, canvas=10_000, seed=0):
    """Objects of 20 to 100 px with ten jittered boxes each, shuffled."""
    rng = np.random.default_rng(seed)
    owner = rng.integers(0, count // 10, count)
    size = rng.uniform(20, 100, (count // 10, 2))[owner]
    centre = rng.uniform(0, canvas, (count // 10, 2))[owner] + rng.normal(0, 0.06, (count, 2)) * size
    size *= rng.uniform(0.85, 1.15, (count, 2))
    boxes = np.hstack([centre - size / 2, centre + size / 2]).astype(np.float32)
    return detpost.Detections(boxes, rng.uniform(0.01, 1, count).astype(np.float32))


def ours(calls):
    """`seconds`, for calls of detpost's."""
    calls[0]()  # loads or compiles the kernel
    return seconds(calls)


def duration(value):
    """Seconds as three digits and a unit."""
    if value < 0.9995e-3:
        return f"{value * 1e6:.3g} µs"
    if value < 0.9995:
        return f"{value * 1e3:.3g} ms"
    return f"{value:.3g} s"


def table(title, heading, rows):
    """Print a Markdown table, each row as soon as it is measured."""
    print(f"### {title}\n\n| " + " | ".join(heading) + " |\n|" + "---|" * len(heading))
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()


def command(*arguments, program=(sys.executable, "-m", "detpost"), **environment):
    """Run a command in a new process: its seconds, its peak memory in MB, and what it printed."""
    # A child would inherit this process's peak, so a small go-between starts it.
    between = (
        "import resource, subprocess, sys, time; start = time.perf_counter(); subprocess.run(sys.argv[1:], check=True);"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
    )
    done = subprocess.run(
        [sys.executable, "-c", between, *program, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | environment,
        cwd=scratch().name,
    )
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:])
    *printed, elapsed, megabytes = done.stdout.split()
    return float(elapsed), float(megabytes), " ".join(printed) + done.stderr


def new_folder():
    """An empty folder inside `scratch`."""
    return Path(tempfile.mkdtemp(dir=scratch().name))


def linked(paths, count):
    """A folder of `count` images, which are links to these over and over, a thousand to a subfolder."""
    folder = new_folder()
    for number in range(count):
        link = folder / str(number // 1000) / f"{number:06d}.jpg"
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(paths[number % len(paths)])
    return folder


def installed(package):
    """Whether a peer can be imported."""
    return importlib.util.find_spec(package) is not None

"""Measure, and print Markdown tables: python benchmarks/run.py [--write] [SECTION ...]

With --write the tables replace their predecessors in docs/performance.md. Run nothing else meanwhile.
"""

import contextlib
import importlib.metadata
import io
import logging
import platform
import re
import sys
import warnings
from pathlib import Path

import accuracy
import drawing
import export
import fusion
import inspection
import jobs
import mosaics
import scaling
import streaming
import suppression
import tracking
from common import ROOT

from detpost.cores import usable_cores

PACKAGES = "numba numpy onnxruntime opencv-python torchvision supervision sahi ultralytics hotcoco"


def machine():
    """The processor, and the versions of the libraries and the peers."""
    cpu_file = Path("/proc/cpuinfo")
    cpu = cpu_file.read_text() if cpu_file.exists() else f"model name : {platform.processor()}"
    vectors = ", AVX-512" if "avx512f" in cpu else ", AVX2" if "avx2" in cpu else ""
    present = {each.name.lower() for each in importlib.metadata.distributions()}
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in PACKAGES.split() if name in present)
    name = re.search(r"model name\s*: (.*)", cpu)
    system = f"{usable_cores()} cores of an {name[1] if name else platform.machine()}{vectors}; {platform.system()}"
    print(f"{system}; Python {platform.python_version()};\n{versions}.\n")


def all_sections():
    """Each section's function, by the name that marks its place in the page."""
    modules = [suppression, jobs, streaming, drawing, accuracy, fusion, mosaics, tracking, inspection, export, scaling]
    sections = [machine, *accuracy.ACCURACY_SECTIONS, *fusion.ACCURACY_SECTIONS]
    sections += [section for module in modules for section in module.SECTIONS]
    return {section.__name__: section for section in sections}


if __name__ == "__main__":
    warnings.filterwarnings("ignore", message=".*deprecated")  # peers' notices
    logging.getLogger("detpost").setLevel(logging.ERROR)
    sections = all_sections()
    names = [name for name in sys.argv[1:] if name != "--write"]
    page = ROOT / "docs/performance.md"
    if not set(names) <= set(sections):
        sys.exit(f"{__doc__}Sections: {' '.join(sections)}")
    for name in names or sections:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            sections[name]()
        print(printed.getvalue(), end="", flush=True)
        if "--write" in sys.argv:
            before, _, after = re.split(f"<!-- /?{name} -->\n", page.read_text("utf-8"))
            page.write_text(f"{before}<!-- {name} -->\n{printed.getvalue()}<!-- /{name} -->\n{after}", "utf-8")

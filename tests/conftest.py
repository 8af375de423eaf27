import json
import os
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
ROOT = Path(__file__).parent.parent
ASSETS = Path(os.environ.get("DETPOST_ASSETS", ROOT.parent / "shared")).resolve()


def cases(name):
    """The rows of a shared case file as test parameters, or one skipped parameter without it."""
    path = ASSETS / "cases" / name
    if not path.exists():
        return [pytest.param(None, marks=pytest.mark.skip(reason=f"needs {name} under DETPOST_ASSETS"))]
    rows = json.loads(path.read_text())
    rows = rows["cases"] if isinstance(rows, dict) else rows
    return [pytest.param(row, id=row.get("id") or row.get("name") or f"{row['model']}-{row['image']}") for row in rows]


@pytest.fixture(scope="session")
def assets():
    if not ASSETS.exists():
        pytest.skip("needs the real models and photos: set DETPOST_ASSETS")
    return ASSETS


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["DETPOST_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("DETPOST_MODELS", None)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"a skip fails in CI: {report.longrepr}"
    return report

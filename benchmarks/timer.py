"""The timer. Run as a script, it times powerboxes for an interpreter that cannot import it: timer.py CALLS BUDGET

CALLS is a pickled list of powerboxes' function names with their arguments. This file needs nothing of detpost's.
"""

import pickle
import sys
import time
from functools import partial
from pathlib import Path


def seconds(calls, budget=0.5):
    """The mean time of some calls, at the best of as many rounds as fit the budget. A slow peer gets one."""
    best, spent = float("inf"), 0
    while spent < budget:
        start = time.perf_counter()
        for call in calls:
            call()
        best = min(best, time.perf_counter() - start)
        spent += time.perf_counter() - start
    return best / len(calls)


if __name__ == "__main__":
    import powerboxes

    named_calls = pickle.loads(Path(sys.argv[1]).read_bytes())
    calls = [partial(getattr(powerboxes, name), *arguments) for name, arguments in named_calls]
    print(seconds(calls, float(sys.argv[2])))

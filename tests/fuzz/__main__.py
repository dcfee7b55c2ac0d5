"""Feeds a reader damaged files, under caps on memory and time: `scripts/fuzz READER`.

A file that causes anything but a refusal is kept, once for each place, and the exit status is 1.
"""

import argparse
import faulthandler
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

from fuzz.readers import READERS, trials


class TooSlow(BaseException):
    """Not an `Exception`, so that no reader can turn it into a refusal."""


def too_slow(*_):
    raise TooSlow


def fuzz(options, folder):
    outcomes, seen, start = Counter(), set(), None
    for path, is_refused in trials(options.reader, folder, options.seed):
        start = start or (time.monotonic(), time.process_time())
        try:
            signal.setitimer(signal.ITIMER_PROF, options.case_seconds)
            outcome = "refused" if is_refused() else "worked"
            signal.setitimer(signal.ITIMER_PROF, 0)
        except (Exception, TooSlow) as error:
            signal.setitimer(signal.ITIMER_PROF, 0)
            outcome, frames = "FAILED", traceback.extract_tb(error.__traceback__)
            ours = [
                f"{Path(f.filename).name}:{f.lineno}" for f in frames if "ttweave/" in f.filename
            ]
            if (place := (type(error), *ours[-1:])) not in seen:
                seen.add(place)
                options.keep.mkdir(parents=True, exist_ok=True)
                kept = options.keep / f"{options.reader}-{options.seed}-{len(seen)}{path.suffix}"
                print(shutil.copyfile(path, kept), repr(error)[:150], *ours[-5:], flush=True)
        outcomes[outcome] += 1
        if (seconds := time.monotonic() - start[0]) > options.seconds:
            break
    print(
        f"{options.reader}: {outcomes.total()} files in {seconds:.0f} s "
        f"({time.process_time() - start[1]:.0f} s of CPU): {outcomes['worked']} worked, "
        f"{outcomes['refused']} refused, {outcomes['FAILED']} failed"
    )
    return bool(seen)


def main():
    parser = argparse.ArgumentParser("fuzz", description=__doc__)
    parser.add_argument("reader", choices=READERS)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--case-seconds", type=float, default=5, help="CPU time for one file")
    parser.add_argument("--gigabytes", type=int, default=3, help="memory for the process")
    parser.add_argument("--keep", type=Path, default=Path("generated/fuzz"))
    options = parser.parse_args()
    faulthandler.enable()
    signal.signal(signal.SIGPROF, too_slow)
    resource.setrlimit(resource.RLIMIT_DATA, (options.gigabytes << 30,) * 2)
    with tempfile.TemporaryDirectory() as folder:
        return fuzz(options, Path(folder))


sys.exit(main())

"""Answers each line of commands on stdin with one line on stdout, until stdin ends."""

import json
import os
import sys

# TT-NN prints to stdout, so that goes to the log, and answers go to a copy.
answers = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
# The caller's PYTHONPATH may hold packages for another Python, so this environment comes first.
sys.path += filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))

from .server import Server  # noqa: E402
from .waiting import await_line  # noqa: E402

_SECONDS_TO_POLL = 0.001  # enough for a loop of calls to send the next one

server = Server(int(sys.argv[1]))
try:
    for line in sys.stdin.buffer:
        answers.write(json.dumps(server.answer(*json.loads(line))).encode() + b"\n")
        answers.flush()
        await_line(sys.stdin.buffer, _SECONDS_TO_POLL)
finally:
    server.close()

"""Cut each user's clicks into sessions, which end after half an hour of silence.

python examples/sessions.py examples/data/clicks.csv
"""

import sys
from datetime import timedelta

import gridbatch

SILENCE = timedelta(minutes=30)


def sessions(user, clicks):
    # `clicks` streams past in time order, so even a robot's billion clicks need no memory.
    session = None
    for click in clicks:
        if session and click.time - session["end"] > SILENCE:
            yield session
            session = None
        session = session or {"user": user, "start": click.time, "end": click.time, "clicks": 0}
        session["end"] = click.time
        session["clicks"] += 1
    yield session


with gridbatch.sync.connect() as grid:
    clicks = grid.read(sys.argv[1:], types={"time": "timestamp[s]"})
    clicks.group("user", sessions, order_by="time").sort(["user", "start"]).write("-")

"""Each user's sessions, written by day: `sessions.py CLICKS OUTPUT`. Half an idle hour ends a session."""

import sys
from datetime import datetime, timezone

import mr


def sessions(user, clicks):
    session = last = None
    for click in clicks:
        if session is None or click["time"] - last > 1800:
            if session:
                yield session
            day = datetime.fromtimestamp(click["time"], timezone.utc).date()
            session = {"user": user, "day": day, "clicks": 0}
        session["clicks"] += 1
        last = click["time"]
    yield session


by_user = mr.read_json(sys.argv[1]).group_by("user", order_by="time")
by_user.flat_map(sessions).write_parquet(sys.argv[2], partition_by="day")

"""A plain FastAPI route with one SQLite commit per request, as durable as EduPlanner's store.

It does no policy selection. Usage: python plain_fastapi.py DB def|async
"""

import json
import sqlite3
import sys
import threading
from typing import Any

import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

from planner_plugin.serving.http.server import format_url, open_socket

db_path, route_style = sys.argv[1:]
db = sqlite3.connect(db_path, check_same_thread=False)
db.execute("PRAGMA journal_mode = WAL")
db.execute("PRAGMA synchronous = FULL")
db.execute("CREATE TABLE assignments (student TEXT PRIMARY KEY, policy TEXT, context TEXT)")
lock = threading.Lock()


class EvaluationRequest(BaseModel):
    """The body of an OFREP evaluation request."""

    context: dict[str, Any]


def assign_policy(body: EvaluationRequest) -> dict[str, str]:
    """Commit the assignment of `body`'s student, and return a constant policy."""
    row = (body.context["targetingKey"], "expert", json.dumps(body.context))
    with lock, db:
        db.execute("INSERT OR IGNORE INTO assignments VALUES (?, ?, ?)", row)
    return {"key": "pedagogical-policy", "value": "expert", "variant": "expert", "reason": "STATIC"}


async def assign_policy_async(body: EvaluationRequest) -> dict[str, str]:
    """Run `assign_policy` on the event loop instead of the thread pool."""
    return assign_policy(body)


app = FastAPI()
app.post("/ofrep/v1/evaluate/flags/pedagogical-policy")(
    assign_policy if route_style == "def" else assign_policy_async
)
listener = open_socket("127.0.0.1", 0)
print(format_url(listener), file=sys.stderr, flush=True)
config = uvicorn.Config(app, http="httptools", log_level="error", access_log=False, ws="none")
uvicorn.Server(config).run([listener])

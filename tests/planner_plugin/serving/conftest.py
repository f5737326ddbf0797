"""Database, tutor and server fixtures for the serving tests."""

import os
import uuid
from contextlib import ExitStack

import httpx
import pytest
import sqlalchemy

from planner_plugin.serving.http.app import create_app
from planner_plugin.serving.http.server import serve_in_background
from planner_plugin.serving.tutor import Tutor


@pytest.fixture
def postgres():
    """The URL of an empty schema."""
    url = os.environ.get("EDUPLANNER_TEST_POSTGRES")
    if not url:
        pytest.skip("needs a PostgreSQL URL in EDUPLANNER_TEST_POSTGRES; see .ci/postgres")
    url, schema = sqlalchemy.make_url(url), f"test_{uuid.uuid4().hex}"
    engine = sqlalchemy.create_engine(
        url.set(drivername="postgresql+psycopg"), isolation_level="AUTOCOMMIT"
    )
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE SCHEMA {schema}")
        schema_url = url.update_query_dict({"options": f"-csearch_path={schema}"})
        yield schema_url.render_as_string(hide_password=False)
        connection.exec_driver_sql(f"DROP SCHEMA {schema} CASCADE")
    engine.dispose()


@pytest.fixture(params=["sqlite", "postgres"])
def db(request, tmp_path):
    return (
        tmp_path / "tutor.db" if request.param == "sqlite" else request.getfixturevalue("postgres")
    )


@pytest.fixture
def tutor(plan, tmp_path):
    with Tutor(plan, tmp_path / "tutor.db") as tutor:
        yield tutor


@pytest.fixture
def serve():
    """Start a real server for a tutor, and return a client of it."""
    with ExitStack() as stack:

        def start_server(tutor, **auth_options):
            url = stack.enter_context(serve_in_background(create_app(tutor, **auth_options)))
            return stack.enter_context(httpx.Client(base_url=url, trust_env=False, timeout=30))

        yield start_server

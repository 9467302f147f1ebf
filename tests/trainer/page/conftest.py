import threading
from contextlib import ExitStack, contextmanager

import pytest

from tests.trainer.review.conftest import first_model, run  # noqa: F401
from trainer.page.review_routes import review_routes, run_routes
from trainer.page.server import make_app, open_server
from trainer.project.memory import open_memory
from trainer.review.opening import open_own
from trainer.runs.run_folder import RunFolder


@pytest.fixture
def opened():
    """Gives a function that opens a run's memory until the test ends."""
    with ExitStack() as stack:
        yield lambda folder: stack.enter_context(open_memory(RunFolder(folder)))


@pytest.fixture
def reopen(run, opened):  # noqa: F811
    def review(reviewer="first"):
        memory = opened(run)
        return open_own(memory, reviewer, memory.recipe.machine)

    return review


@pytest.fixture
def session(reopen):
    return reopen()


def routes_of(session):
    return [run_routes("<b>mine</b>"), review_routes(lambda: session)]


def client_of(routes):
    client = make_app(routes, "secret").test_client()

    def ask(path, **more):
        method = "POST" if {"json", "data"} & set(more) else "GET"
        path = path if path.startswith("/") else f"/secret/{path}"
        return client.open(path, **{"base_url": "http://127.0.0.1:8000", "method": method} | more)

    return ask


@contextmanager
def serving(routes):
    server, address = open_server(routes)
    threading.Thread(target=server.serve_forever, args=[0.02]).start()
    try:
        yield address
    finally:
        server.shutdown()


def labels_in(folder):
    with RunFolder(folder).open_answers(()) as answers:
        return sorted(answer.label for answer in answers)

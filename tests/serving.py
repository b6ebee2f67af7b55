"""A real server on loopback, and a model for it, shared by the tests of the API and of the page."""

import socket
import threading
from contextlib import contextmanager

import numpy as np
import pandas as pd
import uvicorn

from gpusvdd.app.server.api import create_app

TOKEN = "a-token-for-the-tests"


def sensors(n=400, columns=("flow", "heat")):
    return pd.DataFrame(np.random.default_rng(0).normal([0, 9], size=(n, 2)), columns=columns)


@contextmanager
def serving(model, host="127.0.0.1", token=None):
    """Yield the URL of an application made for `host`. Whatever that is, it listens on loopback."""
    server = uvicorn.Server(uvicorn.Config(create_app(model, host, token), log_level="warning", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()

import os
import socket
import subprocess
from http.client import HTTPConnection

import pytest

from tests.support import until

CONTEXT = 1024


def is_ready(port):
    connection = HTTPConnection("127.0.0.1", port, timeout=10)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """The definition of a model that a real llama-server is serving."""
    if not {"LLAMA_SERVER", "LLM_MODEL"} <= os.environ.keys():
        pytest.fail("run these with `make test-llm`, or set LLAMA_SERVER and LLM_MODEL")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [os.environ["LLAMA_SERVER"], "--model", os.environ["LLM_MODEL"], "--alias", "local"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--offline"]
    # One thread: several spin against each other on a machine that is busy with the workers.
    command += ["--ctx-size", str(CONTEXT), "--parallel", "1", "--threads", "1"]
    log = tmp_path_factory.mktemp("llama") / "server.log"
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdout=output, stderr=output) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("no_proxy", "127.0.0.1")
        try:
            until(lambda: server.poll() is not None or is_ready(port), timeout=600)
            assert server.poll() is None, log.read_text(errors="replace")[-3000:]
            yield {
                "name": "local",
                "endpoint": f"http://127.0.0.1:{port}/v1",
                "model_name": "local",
                "context_limit": CONTEXT,
                "output_limit": 512,
                "timeout": 600,
            }
        finally:
            server.kill()

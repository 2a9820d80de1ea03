"""schemathesis, against a server of the test's own."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.site import Site


class WebOnly(Site):
    """Without a worker, no generated request can start a download."""

    command = ("web",)


@pytest.mark.slow
def test_no_generated_request_is_a_server_error(tmp_path):
    with Site(tmp_path) as site:
        client = site.client("admin")
        for _ in range(3):
            client.finished(client.start("partition", client.imported("sequential")))
    with WebOnly(tmp_path) as site:
        command = [
            *(Path(sys.executable).with_name("schemathesis"), "run", f"{site.url}/api/schema/"),
            *("--header", f"Authorization: {client.authorization['Authorization']}"),
            *("--checks", "not_a_server_error,response_schema_conformance"),
            *("--max-examples", "15", "--seed", "0", "--phases", "coverage,fuzzing"),
            # It would revoke its own token, or leave nothing to find.
            *("--exclude-method", "DELETE"),
        ]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-8000:] + site.log.read_text()[-3000:]
    assert "Traceback" not in site.log.read_text()

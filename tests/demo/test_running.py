"""`metering demo`, as a process."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.support.sockets import wait_for

PROGRAM = [sys.executable, "-m", "metering"]


@pytest.mark.usefixtures("has_curl")
def test_the_demo_works_as_it_says_touches_no_real_ledger_and_leaves_nothing(tmp_path):
    real, log = tmp_path / "real", tmp_path / "log"
    real.mkdir()
    (real / "metering.toml").write_text('currency = "JPY"\n')
    env = os.environ | {"METERING_DATABASE_URL": f"sqlite:///{real}/real.db", "METERING_DATA_DIR": f"{real}/data"}
    env |= {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}

    def run(*command):
        return subprocess.run(command, cwd=real, env=env, check=True, capture_output=True, text=True).stdout

    with log.open("w") as output:
        demo = subprocess.Popen([*PROGRAM, "demo", "--port", "0"], cwd=real, env=env, stdout=output, stderr=output)
    try:
        wait_for(lambda: "client_disconnected" in log.read_text() or demo.poll() is not None, 120)
        said = log.read_text()
        assert "made up" in said and said.count(" completed ") == 3, said
        assert run(*shlex.split(re.search("curl .*", said)[0])).endswith("data: [DONE]\n\n")

        url, token = re.search(r"listening on (\S+)", said)[1], re.search(r"Admin token +(\S+)", said)[1]
        with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}, trust_env=False) as client:
            assert "made up" in client.get("/dashboard/sign-in").text
            assert client.get("/api/v1/usage").json()["currency"] == "USD"

        printed = shlex.split(re.search(r"(env .*) usage", said)[1])
        assert "No differences" in run(*printed, "verify")
        folder = Path(printed[-1]).parent
    finally:
        demo.terminate()
        code = demo.wait(60)
    assert code == 0 and not folder.exists()
    assert [path.name for path in real.iterdir()] == ["metering.toml"]


def test_a_folder_with_something_in_it_is_refused(tmp_path):
    (tmp_path / "metering.toml").write_text("# real\n")
    ended = subprocess.run([*PROGRAM, "demo", "--port", "0", "--keep", tmp_path], capture_output=True, text=True)
    assert ended.returncode == 1 and "is not empty" in ended.stderr
    assert (tmp_path / "metering.toml").read_text() == "# real\n"

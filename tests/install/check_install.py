"""The package as others install it: `make test-install`. It builds with pip, so it is not among the default tests."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.support.sockets import wait_for

ROOT = Path(__file__).resolve().parents[2]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


def wheel(folder):
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", folder, ROOT], check=True)
    return next(folder.glob("metering-*.whl"))


@pytest.mark.parametrize("source", [wheel, lambda _: f"git+{ROOT.as_uri()}"], ids=["wheel", "git"])
def test_an_installed_copy_runs_the_main_job_from_another_folder(source, tmp_path, upstream):
    site, work, log = tmp_path / "site", tmp_path / "work", tmp_path / "log"
    work.mkdir()
    subprocess.run([*PIP, "install", "--no-deps", "--target", site, source(tmp_path)], check=True)
    options = {"cwd": work, "env": os.environ | {"PYTHONPATH": str(site)}, "text": True}
    where = subprocess.check_output([sys.executable, "-c", "import metering; print(metering.__file__)"], **options)
    assert where.startswith(str(site))

    program = site / "bin" / "metering"
    serve = [program, "serve", "--port", "0", "--upstream", upstream.url]
    with log.open("w") as out, subprocess.Popen(serve, stdout=out, stderr=out, **options) as server:
        try:
            wait_for(lambda: "curl" in log.read_text() or server.poll() is not None, 90)
            assert b"[DONE]" in subprocess.check_output(re.search("curl .*", log.read_text())[0], shell=True)
            page = httpx.get(re.search(r"http\S+/dashboard", log.read_text())[0], follow_redirects=True)
            stylesheet = re.search(r'href="([^"]+\.css[^"]*)"', page.text)[1]
            assert httpx.get(page.url.join(stylesheet)).is_success
        finally:
            server.terminate()
    report = json.loads(subprocess.check_output([program, "usage", "--json"], **options))
    assert report["total"]["output_tokens"] == 100
    subprocess.run([program, "verify"], check=True, **options)

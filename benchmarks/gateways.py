"""Starts what is measured: the endpoint alone, nginx, SMG, LiteLLM and metering. All listen on loopback only."""

import contextlib
import os
import resource
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec
import psutil

from benchmarks import history
from metering.core.config import Config
from metering.wiring.ledger import open_ledger
from tests.support.service import Process
from tests.support.shells import Api
from tests.support.sockets import free_port, wait_for

NGINX = """
daemon off; master_process off; pid {folder}/pid; error_log {folder}/log;
events {{ worker_connections 4096; }}
http {{
    access_log off; client_max_body_size 64m; client_body_buffer_size 1m; keepalive_requests 10000000;
    client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
    uwsgi_temp_path {folder}; scgi_temp_path {folder};
    upstream endpoint {{ server 127.0.0.1:{upstream}; keepalive 512; keepalive_requests 10000000; }}
    server {{
        listen 127.0.0.1:{port};
        proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off;
        location / {{ proxy_pass http://endpoint; }}
    }}
}}
"""
LITELLM = """
model_list:
  - model_name: gpt-4o
    litellm_params: {{model: openai/gpt-4o, api_base: "http://127.0.0.1:{upstream}/v1", api_key: none}}
litellm_settings: {{telemetry: false}}
general_settings: {{master_key: {key}}}
"""
METERING = 'upstreams = [{{ name = "endpoint", base_url = "http://127.0.0.1:{upstream}/v1", provider = "openai" }}]'


class Gateway:
    def __init__(self, name, port, pid, key="sk-benchmark-key"):
        self.name, self.port, self.pid, self.key = name, port, pid, key
        self.answered = 0
        self._process = psutil.Process(pid)

    def cpu_s(self):
        return sum(sum(process.cpu_times()[:2]) for process in self._processes())

    def memory_mb(self):
        return sum(process.memory_info().rss for process in self._processes()) / 1e6

    def _processes(self):
        return [self._process, *self._process.children(recursive=True)]


class Metering(Gateway):
    """With the ledger on, list prices, and the usual log line for each request."""

    def __init__(self, stack, upstream, workers=1, entries=0, **settings):
        folder = temporary_folder(stack)
        upstreams = [{"name": "endpoint", "base_url": f"http://127.0.0.1:{upstream.port}/v1", "provider": "openai"}]
        ledger = open_ledger(msgspec.convert({"data_dir": str(folder), "upstreams": upstreams, **settings}, Config))
        stack.callback(ledger.db.close)
        if entries:
            history.load(ledger, entries)
        self.server = Process(ledger, folder, stack, workers).prepare()
        super().__init__("metering", self.server.port, self.server.process.pid, self.server.key)

    def entered(self):
        answer = self.server.api.get("/usage")
        return answer.json()["total"]["requests"] if answer.is_success else None

    def check_ledger(self, timeout_s=30):
        wait_for(lambda: self.entered() == self.answered, timeout_s)
        print(f"The ledger holds all {self.answered:,} requests that were sent.", flush=True)


class Checkout(Gateway):
    """As `Metering`, but run from the files in `source`. It makes its own ledger, whose schema may be an older one."""

    def __init__(self, stack, upstream, name, source, **variables):
        folder, port, token = temporary_folder(stack), free_port(), secrets.token_hex()
        (folder / "metering.toml").write_text(METERING.format(upstream=upstream.port))
        env = {name: value for name, value in os.environ.items() if not name.startswith("METERING_")}
        env |= {"PYTHONPATH": str(source), "METERING_ADMIN_TOKEN": token, **variables}
        command = [sys.executable, "-m", "metering", "serve", "--port", str(port)]
        pid = _start(stack, name, port, command, cwd=folder, env=env).pid
        self.api = Api(None, f"http://127.0.0.1:{port}", token, stack)
        super().__init__(name, port, pid, self.api.made("/keys", name="benchmark")["secret"])

    def wait_for_ledger(self):
        wait_for(lambda: self.api.get("/usage").json()["total"]["requests"] == self.answered)


def temporary_folder(stack):
    return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="metering-bench-")))


def endpoint(stack):
    port = free_port()
    return _start(stack, "direct", port, [sys.executable, "-m", "benchmarks.endpoint", str(port)])


def nginx(stack, upstream):
    folder, port = temporary_folder(stack), free_port()
    (folder / "conf").write_text(NGINX.format(folder=folder, port=port, upstream=upstream.port))
    program = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin") or sys.exit("Install nginx (nginx-light).")
    return _start(stack, "nginx", port, [program, "-e", folder / "log", "-c", folder / "conf"])


def smg(stack, upstream, program):
    port = free_port()
    command = [program, "launch", "--worker-urls", f"http://127.0.0.1:{upstream.port}", "--backend", "openai"]
    command += ["--policy", "round_robin", "--disable-health-check", "--history-backend", "none", "--log-level", "warn"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    command += ["--prometheus-host", "127.0.0.1", "--prometheus-port", str(free_port())]
    return _start(stack, "SMG", port, command, cwd=temporary_folder(stack), stderr=subprocess.DEVNULL)


def litellm(stack, upstream, program):
    folder, port = temporary_folder(stack), free_port()
    (folder / "config.yaml").write_text(LITELLM.format(upstream=upstream.port, key="sk-benchmark-key"))
    command = [program, "--config", folder / "config.yaml", "--host", "127.0.0.1", "--port", str(port)]
    env = os.environ | {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_TELEMETRY": "False"}
    return _start(stack, "LiteLLM", port, [*command, "--telemetry", "False"], env=env, stderr=subprocess.DEVNULL)


def _start(stack, name, port, command, **options):
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True, **options)
    stack.callback(process.wait)
    stack.callback(os.killpg, process.pid, signal.SIGKILL)

    def listens():
        assert process.poll() is None, f"{name} did not start"
        with contextlib.closing(socket.socket()) as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_for(listens, 180)
    return Gateway(name, port, process.pid)


def allow_many_sockets():
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65_536) if hard > 0 else 65_536, hard))

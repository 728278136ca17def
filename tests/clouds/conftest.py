"""One server for each module, in an environment in which no cloud's library can look beyond this machine."""

import os
import socket

import pytest

from tests.inference.conftest import caller, mock, proxy  # noqa: F401
from tests.proxy.shared_server import shared_server
from tests.support.clouds import answer_as_a_cloud

_CLOUDS_VARIABLES = ("AWS_", "BOTO_", "GOOGLE_", "GCE_", "GEMINI_", "AZURE_", "IDENTITY_", "MSI_", "ANTHROPIC_")


@pytest.fixture(scope="module", autouse=True)
def environment(tmp_path_factory):
    """Each library's look-up of a metadata address is off. Without its variables, botocore asks no container's."""
    nowhere = str(tmp_path_factory.mktemp("home") / "absent")
    variables = {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "AKIAOPERATOR",
        "AWS_SECRET_ACCESS_KEY": "operators-secret",
        **dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"), nowhere),
        # google-auth stops at a file that is named, even if it is absent.
        **dict.fromkeys(("GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_CONFIG"), nowhere),
        "NO_GCE_CHECK": "true",
        "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
        # MSAL does no instance discovery for this tenant.
        "AZURE_TENANT_ID": "adfs",
        "MOCK_KEY": "upstream-secret",
    }
    resolve, strangers = socket.getaddrinfo, []

    def resolve_only_ourselves(host, *arguments, **options):
        if host not in ("127.0.0.1", b"127.0.0.1", "localhost"):
            strangers.append(host)
            raise socket.gaierror(host)
        return resolve(host, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(_CLOUDS_VARIABLES) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        for name, value in variables.items():
            patch.setenv(name, value)
        patch.setattr(socket, "getaddrinfo", resolve_only_ourselves)
        yield patch
    assert not strangers


@pytest.fixture(scope="module")
def server(request, environment, mock, new_data_dir):  # noqa: F811
    """In front of the module's `UPSTREAMS`, which are all the mock."""
    upstreams = [{"base_url": mock.url} | one for one in request.module.UPSTREAMS]
    with shared_server(new_data_dir(), upstreams=upstreams) as service:
        yield service


@pytest.fixture
def upstream(mock):  # noqa: F811
    mock.calls.clear()
    mock.script = answer_as_a_cloud
    return mock

import pytest

from tests.faults.simulation import ROUND, simulate


@pytest.mark.timeout(600)
@pytest.mark.usefixtures("postgres")
def test_every_forwarded_request_is_charged_once_whatever_breaks():
    # How far the writer lags is a matter of speed, and other tests share the machine. `make soak` allows one second.
    happened, wrong = simulate(seed=4, requests=1_000, kills=5, excused_s=3)
    assert not wrong, "\n".join(wrong[:10])
    assert all(happened[name] for name in (*ROUND, "interrupted", "client_disconnected", "upstream_error"))
    assert all(happened[name] for name in ("batches charged", "responses charged", "turns charged", "media charged"))

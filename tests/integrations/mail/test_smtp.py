"""The talk with a real mail server. It needs no ledger."""

import socket
import traceback
from contextlib import closing

import msgspec
import pytest

from metering.core.config import Config, load_config
from metering.core.errors import Invalid
from metering.integrations.mail.setup import NotSetUp, setup_of
from metering.integrations.mail.smtp import NotSent, Session
from tests.support.mail_server import EMAIL, URL_ENV, drip, hang_up, stall
from tests.support.sockets import SHORT_TIMEOUT_S

LOGIN, SIGNED = ("me@example.com", "p/ss#wörd:1"), "me%40example.com:p%2Fss%23w%C3%B6rd%3A1@"


def setup(**email):
    return setup_of(msgspec.convert({"email": EMAIL | email}, Config))


def send(*recipients, **email):
    with closing(Session(setup(**email))) as session:
        for recipient in recipients or ["ap@example.com"]:
            session.send(recipient, b"Subject: Test\r\n\r\n.\r\n.two\r\n")


def failure(**email):
    with pytest.raises(NotSent) as raised:
        send(**email)
    return raised.value


@pytest.mark.parametrize(("tls", "lacks"), [("starttls", []), ("implicit", []), ("starttls", ["PLAIN"])])
def test_mail_and_a_percent_encoded_password_go_over_tls(serve, tls, lacks):
    mailbox = serve(SIGNED, tls=tls, login=LOGIN, auth_exclude_mechanism=lacks)
    send()
    (mail,) = mailbox.received
    assert (mail.was_encrypted, mailbox.logins, mail.sender) == (True, [LOGIN], "billing@example.com")
    assert mail.text == ".\n.two\n"


@pytest.mark.parametrize("tls", ["starttls", "implicit"])
@pytest.mark.parametrize("flaw", [{"trusted": False}, {"certified": "other.example"}])
def test_a_server_with_a_bad_certificate_gets_nothing(serve, tls, flaw):
    mailbox = serve(SIGNED, tls=tls, login=LOGIN, **flaw)
    assert "certificate that is not trusted" in failure().problem
    assert mailbox.logins == mailbox.received == []


def test_a_password_goes_in_the_clear_only_if_the_operator_says_so(serve):
    mailbox = serve(SIGNED, login=LOGIN)
    assert "the password would travel in the clear" in failure().problem
    assert mailbox.logins == []
    send(starttls=False)
    assert mailbox.logins == [LOGIN]


def test_mail_goes_in_the_clear_only_to_this_machine(serve):
    mailbox = serve()
    send()
    assert mailbox.recipients == ["ap@example.com"]
    assert not setup().server.allows_clear_text(is_on_this_machine=False)
    assert setup(starttls=False).server.allows_clear_text(is_on_this_machine=False)


def test_a_wrong_password_is_not_repeated_even_if_the_server_repeats_it(serve):
    serve("me:hunter2@", tls="starttls", login=LOGIN)
    refused = failure()
    assert (refused.kind, "refused the user and password, with code 535" in refused.problem) == ("outage", True)
    assert "hunter2" not in "".join(traceback.format_exception(refused)) + repr(setup())


@pytest.mark.parametrize(
    "url",
    [
        *("smtp://me:hunter2", "smtp://me:25/hunter2@host", "smtp://me:25#hunter2@host", "http://me:hunter2@host"),
        *("smtp://me:[hunter2@host", "smtp://hunter2@host", "smtp://me:hunter2%ff@host", "hunter2", "smtp://"),
    ],
)
def test_a_malformed_url_is_refused_without_being_quoted(monkeypatch, url):
    monkeypatch.setenv(URL_ENV, url)
    with pytest.raises(NotSetUp, match=f"{URL_ENV} must look like") as raised:
        setup()
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_a_url_in_place_of_the_variables_name_is_refused_without_being_quoted(tmp_path):
    (path := tmp_path / "metering.toml").write_text(
        '[email]\nfrom = "a@b.example"\nsmtp_url_env = "smtp://a:hunter2@b"'
    )
    with pytest.raises(Invalid, match=r"email\.smtp_url_env") as raised:
        load_config(path)
    assert "hunter2" not in raised.value.message


@pytest.mark.parametrize("scheme", ["smtp", "smtps"])
def test_a_server_that_never_greets_is_an_outage(monkeypatch, scheme):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv(URL_ENV, f"{scheme}://127.0.0.1:{silent.getsockname()[1]}")
        assert "did not answer within 0.1 seconds" in failure(timeout_s=0.1).problem


@pytest.mark.parametrize(
    ("step", "reply", "kind", "words"),
    [
        ("MAIL", "550 Not your domain", "outage", "refused the sender billing@example.com: 550 Not your domain."),
        ("RCPT", "550 No such user", "refused", "refused ap@example.com: 550 No such user."),
        ("RCPT", "450 Greylisted", "deferred", "for now: 450 Greylisted."),
        ("RCPT", hang_up, "outage", "closed the connection"),
        ("RCPT", drip, "outage", "did not answer within"),
        ("DATA", "554 Spam", "refused", "refused the message: 554 Spam."),
        ("QUEUED", hang_up, "unknown", "may have delivered it"),
        ("QUEUED", stall, "unknown", "did not answer within"),
        ("QUEUED", "what?", "unknown", "not understood"),
    ],
)
def test_each_failure_says_how_far_it_reaches(serve, step, reply, kind, words):
    serve().replies[step] = reply
    failed = failure(timeout_s=SHORT_TIMEOUT_S if reply in (drip, stall) else 30)
    assert (failed.kind, words in failed.problem) == (kind, True), failed.problem


@pytest.mark.parametrize("at_the_limit", ["421 Too many", "452 Too many", "554 Too many", hang_up])
def test_it_connects_again_when_a_connection_has_had_its_share(serve, at_the_limit):
    mailbox, recipients = serve(), [f"c{place}@example.com" for place in range(5)]
    mailbox.most_per_connection, mailbox.at_the_limit = 2, at_the_limit
    send(*recipients)
    assert (mailbox.recipients, mailbox.connections) == (recipients, 3)

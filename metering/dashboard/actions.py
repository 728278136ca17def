"""From a form that was sent to its answer: check it, ask for confirmation, act once, and show what happened."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

import msgspec
from msgspec.structs import replace
from starlette.responses import Response

from metering.accounts.access import WRITERS
from metering.accounts.submissions import Submission
from metering.core.cancellation import set_cancellable
from metering.core.errors import Invalid, Refusal
from metering.dashboard import edits, pickers
from metering.dashboard.blocks import Form, Page
from metering.dashboard.confirmation import confirmation_page
from metering.dashboard.form_data import CONFIRMED, FORM_ID, SUBMISSION, FormData
from metering.dashboard.page_request import PageRequest, Unconfirmed
from metering.dashboard.rendering import Refused, render_page
from metering.dashboard.routing import Done, Screen
from metering.dashboard.session import Flash, Session
from metering.db import DatabaseUnavailable


class Redirect(msgspec.Struct, frozen=True):
    to: str
    flash: Flash


class Action:
    def __init__(
        self, screen: Screen, request: PageRequest, session: Session, path: Mapping[str, str], sent: FormData
    ) -> None:
        self._screen, self._request, self._session, self._path, self._sent = screen, request, session, path, sent
        if sent.text("do") not in screen.actions:
            raise Invalid("This page has no such form.")
        self._audience, self._act = screen.actions[sent.text("do")]
        request.principal.require(self._audience)

    def answer(self) -> Redirect | Response:
        # An action that is open to readers changes nothing, so it can be cancelled, and repeated.
        only_reads = self._audience not in WRITERS
        set_cancellable(only_reads)
        if only_reads or not self._sent.text(FORM_ID):
            return self._run()
        digest = self._sent.text(SUBMISSION) or hashlib.sha256(msgspec.msgpack.encode(self._sent)).hexdigest()
        self._sent = replace(self._sent, fields=self._sent.fields | {SUBMISSION: digest})
        submission = Submission(self._request.ledger.db, self._session.secret, digest.encode())
        try:
            if earlier := submission.claim():
                return msgspec.json.decode(earlier, type=Redirect)
        except Refusal as refusal:
            return self.refused(refusal)
        try:
            result = self._run()
        except Refusal:
            submission.release()
            raise
        if isinstance(result, Redirect):
            with suppress(DatabaseUnavailable):  # The change is made, so its answer must not be lost.
                submission.finish(msgspec.json.encode(result))
        else:
            submission.release()
        return result

    def refused(self, refusal: Refusal | None) -> Response:
        """The form's page again, with what was typed."""
        return self._shown(self._page, Refused(edits.with_changes_only(self._sent), refusal))

    def _run(self) -> Redirect | Response:
        request = self._request
        request.asks_first = bool(self._sent.text(FORM_ID)) and not self._sent.text(CONFIRMED)
        try:
            self._pick()
            self._sent = edits.with_changes_only(self._sent.unpacked(request.ledger.config.limits.api_body_bytes))
            if self._sent.text(edits.SHOWN) and self._form:
                edits.check_conflicts(self._sent, self._form)
            if self._sent.text(CONFIRMED) == "no":
                return self.refused(None)
            result = self._act(request, self._sent, **self._path)
        except Unconfirmed as asked:
            result = confirmation_page(self._page, self._form, self._sent, asked.preview)
        except Refusal as refusal:
            return self.refused(refusal)
        if isinstance(result, Done):
            warnings = " ".join(dict.fromkeys(request.warnings))
            return Redirect(result.then or request.here(), Flash(result.message, warnings, result.secret))
        return self._shown(result)

    def _pick(self) -> None:
        if pickers.has_typed(self._sent.fields) and (form := self._form):
            picked = pickers.pick(form.fields, self._sent.fields, guesses=False)
            self._sent = replace(self._sent, fields=picked.values)
            if picked.problem:
                blocks = [picked.offered_in(form) if block is form else block for block in self._page.blocks]
                self._page = replace(self._page, blocks=blocks)
                raise Invalid(picked.problem)

    @cached_property
    def _page(self) -> Page:
        return self._screen.page(self._request, **self._path)

    @property
    def _form(self) -> Form | None:
        """As the page would show it now. A form that only another action's answer has is not there."""
        blocks = [*self._page.blocks, *self._screen.generated_forms()]
        return next((each for each in blocks if isinstance(each, Form) and self._sent.text("do") in each.buttons), None)

    def _shown(self, page: Page, refused: Refused | None = None) -> Response:
        return render_page(self._screen, self._request, self._session, page, refused=refused)

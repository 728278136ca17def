"""Generated text, held until it is counted or the provider's figures cover it."""

from collections.abc import Callable, Hashable

from metering.meter.counting.counter import WORD_START

_CONTEXT_CHARS = 128
_MAX_CONTEXTS = 256


class GeneratedText:
    """Text in separate runs (one for each choice or tool call), since tokens never span two of them.

    `add` and `count_job` must be called on one thread. The jobs may run on another, one at a time.
    """

    __slots__ = ("_contexts", "_counted", "_held", "_last_count", "_size", "fixed_tokens", "pending_chars", "pieces")

    def __init__(self) -> None:
        self.pieces = 0
        self.pending_chars = 0
        self.fixed_tokens = 0
        """Output that is not text, such as the framing of a tool call, or an image."""
        self._size = 0
        self._held: dict[Hashable, list[str]] = {}
        self._contexts: dict[Hashable, str] = {}
        self._counted = 0
        self._last_count = (0, 0, 0)
        """Tokens, pieces and bytes as of the last count, in one value so that another thread sees them agree."""

    def add(self, run: Hashable, text: str) -> None:
        try:
            self._held[run].append(text)
        except KeyError:
            self._held[run] = [text]
        self.pieces += 1
        self.pending_chars += len(text)
        self._size += len(text if text.isascii() else text.encode("utf-8", "replace"))

    def __bool__(self) -> bool:
        return bool(self.pieces or self.fixed_tokens)

    def ceiling(self) -> int:
        """Tokens so far. Text not yet counted is taken as a token for each piece or each 3.5 bytes, if that is more."""
        tokens, pieces, size = self._last_count
        return self.fixed_tokens + tokens + max(self.pieces - pieces, ((self._size - size) * 2 + 6) // 7)

    def count_job(self, count: Callable[[str], int]) -> Callable[[], int]:
        """A job that counts the held text, drops it, and gives the tokens so far."""
        held, fixed_tokens, pieces, size = self._held, self.fixed_tokens, self.pieces, self._size
        self._held, self.pending_chars = {}, 0

        def job() -> int:
            while held:
                run, texts = held.popitem()
                # A token may span two counts, so new text is counted as what it adds to the words before it.
                context = self._contexts.get(run, "")
                text = context + "".join(texts)
                self._counted += count(text) - count(context)
                self._contexts[run] = _last_words(text)
            if len(self._contexts) > _MAX_CONTEXTS:
                self._contexts.clear()
            self._last_count = (max(self._counted, 0), pieces, size)
            return self._last_count[0] + fixed_tokens

        return job


def _last_words(text: str) -> str:
    if len(text) <= _CONTEXT_CHARS:
        return text
    start = WORD_START.search(text, len(text) - _CONTEXT_CHARS)
    return text[start.start() if start else -_CONTEXT_CHARS :]

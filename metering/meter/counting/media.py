"""Allowances for input that is not text. Its bytes are never counted as if they were."""

from typing import Any

IMAGE_TOKENS = 765
LOW_DETAIL_IMAGE_TOKENS = 85
GENERATED_IMAGE_TOKENS = 1290
_AUDIO_CHARS_PER_TOKEN, _MAX_AUDIO_TOKENS = 2000, 20_000
_FILE_CHARS_PER_TOKEN, _MIN_FILE_TOKENS, _MAX_FILE_TOKENS = 200, 500, 10_000


def is_image(kind: str) -> bool:
    return "image" in kind or "screenshot" in kind


def allowance(kind: str, data: Any = None, detail: Any = None) -> int:
    """The tokens for one attachment. `kind` is a part's type or a media type, and `data` any inline base64."""
    chars = len(data) if isinstance(data, str) else 0
    if is_image(kind):
        return LOW_DETAIL_IMAGE_TOKENS if detail == "low" else IMAGE_TOKENS
    if "audio" in kind:
        return min(max(chars // _AUDIO_CHARS_PER_TOKEN, 10), _MAX_AUDIO_TOKENS)
    return min(max(chars // _FILE_CHARS_PER_TOKEN, _MIN_FILE_TOKENS), _MAX_FILE_TOKENS)

"""Typesets users' text in any script: in Helvetica where possible, and otherwise in the fonts of `invoices.fonts`."""

import io
import itertools
import re
import textwrap
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, Self
from xml.sax.saxutils import escape

import arabic_reshaper
import bidi
from fontTools import ttLib
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.cu2quPen import Cu2QuPen
from fontTools.pens.recordingPen import DecomposingRecordingPen
from fontTools.pens.transformPen import TransformPen
from fontTools.pens.ttGlyphPen import TTGlyphPen
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.ttfonts import TTFont

from metering.core.errors import Invalid

_NAME = "Embedded"
_UNITS_PER_EM = 2048
_HELVETICA = frozenset(bytes(range(32, 256)).decode("cp1252", "ignore"))
_RIGHT_TO_LEFT_LINE_CHARS = 42


class Typeface:
    """The characters of one document, gathered into one embedded font while the block runs."""

    def __init__(self, paths: Sequence[str], texts: Iterable[str]) -> None:
        unusual = [line for text in texts for line in _lines(text) if not _HELVETICA.issuperset(line)]
        characters = sorted(set("".join(unusual)))
        self._sources: dict[str, _Source] = {}
        for source in map(_open, paths if characters else ()):
            self._sources = {char: source for char in characters if ord(char) in source.names} | self._sources
        self.missing = [char for char in characters if char not in self._sources and char not in _HELVETICA]
        self._font = TTFont(_NAME, _gather(self._sources), shapable=False) if self._sources else None

    def __enter__(self) -> Self:
        if self._font:
            pdfmetrics.registerFont(self._font)
        return self

    def __exit__(self, *_: object) -> None:
        if self._font:
            self._font.unregister()

    @property
    def warning(self) -> str | None:
        if not self.missing:
            return None
        named = ", ".join(map(_code_point, self.missing[:5])) + (" and more" if self.missing[5:] else "")
        return (
            f"No font has {named}, so the PDF shows code points in their place. "
            "Add a font file that has them to the setting invoices.fonts."
        )

    def markup(self, text: str) -> str:
        """For a ReportLab paragraph. `text` is one of those that the typeface was made for, or plain ASCII."""
        return "<br/>".join(map(self._line, _lines(text)))

    def _line(self, line: str) -> str:
        if _HELVETICA.issuperset(line):
            return escape(line)
        # The whole line changes font, since a word in two typefaces looks like a misprint.
        parts = []
        for embedded, run in itertools.groupby(line, self._sources.__contains__):
            text = escape("".join(c if embedded or c in _HELVETICA else f"[{_code_point(c)}]" for c in run))
            parts.append(f'<font name="{_NAME}">{text}</font>' if embedded else text)
        return "".join(parts)


def _code_point(char: str) -> str:
    return f"U+{ord(char):04X}"


def _lines(text: str) -> list[str]:
    """Each line's visible characters, from left to right."""
    lines = []
    for line in unicodedata.normalize("NFC", text).splitlines():
        line = " ".join(line.split())
        if any(unicodedata.bidirectional(char) in ("R", "AL") for char in line):
            # Lines are broken before they are reversed, or the end of a long name would stand above its start.
            pieces = textwrap.wrap(arabic_reshaper.reshape(line), _RIGHT_TO_LEFT_LINE_CHARS)
            lines += [bidi.get_display(piece) for piece in pieces]
        else:
            lines.append(line)
    return ["".join(char for char in line if unicodedata.category(char) not in ("Cc", "Cf")) for line in lines]


class _Source:
    def __init__(self, font: Any) -> None:
        self.names: Mapping[int, str] = font.getBestCmap() or {}
        self.glyphs = font.getGlyphSet()
        self.scale = _UNITS_PER_EM / font["head"].unitsPerEm


@cache
def _open(setting: str) -> _Source:
    """`NotoSansCJK.ttc#2` is the third font of a collection."""
    numbered = re.fullmatch(r"(.+)#([0-9]+)", setting)
    path, number = (numbered[1], int(numbered[2])) if numbered else (setting, 0)
    try:
        return _Source(ttLib.TTFont(path, fontNumber=number))
    except OSError as error:
        raise Invalid(f"invoices.fonts: cannot read {path}: {error.strerror}.") from None
    except (ttLib.TTLibError, KeyError) as error:
        raise Invalid(f"invoices.fonts: {setting} is not a .ttf, .otf or .ttc font with outlines: {error}.") from None


def _gather(sources: Mapping[str, _Source]) -> io.BytesIO:
    """A TrueType font of these characters. ReportLab embeds only TrueType outlines, which Noto CJK lacks."""
    outlines, metrics, names = {".notdef": TTGlyphPen(None).glyph()}, {".notdef": (0, 0)}, {}
    for char, source in sorted(sources.items()):
        glyph = source.glyphs[source.names[ord(char)]]
        strokes, pen = DecomposingRecordingPen(source.glyphs), TTGlyphPen(None)
        glyph.draw(strokes)
        strokes.replay(TransformPen(Cu2QuPen(pen, max_err=1), (source.scale, 0, 0, source.scale, 0, 0)))
        name = names[ord(char)] = f"u{ord(char):04X}"
        outline = outlines[name] = pen.glyph()
        outline.recalcBounds(None)
        metrics[name] = (round(glyph.width * source.scale), outline.xMin)
    ascent, descent = _UNITS_PER_EM * 4 // 5, -_UNITS_PER_EM // 5
    builder = FontBuilder(_UNITS_PER_EM)
    builder.updateHead(created=0, modified=0)
    builder.setupGlyphOrder(list(outlines))
    builder.setupCharacterMap(names)
    builder.setupGlyf(outlines)
    builder.setupHorizontalMetrics(metrics)
    builder.setupHorizontalHeader(ascent=ascent, descent=descent)
    builder.setupNameTable({"familyName": _NAME, "styleName": "Regular", "fullName": _NAME, "psName": _NAME})
    builder.setupOS2(sTypoAscender=ascent, sTypoDescender=descent, fsType=0)
    builder.setupPost()
    file = io.BytesIO()
    builder.save(file)
    file.seek(0)
    return file

import pytest

from metering.meter import BadCall
from metering.meter.request.form import MAX_FIELDS_BYTES, MAX_PARTS, FormReader
from tests.support.forms import BOUNDARY, FORM_TYPE, form, part

MODEL = part("model", "whisper-1")
HIDDEN = b'--%b\nContent-Disposition: form-data; name="model"\n\nother\n' % BOUNDARY


def read(body, piece_bytes=2**20, content_type=FORM_TYPE):
    reader = FormReader(content_type, ("model", "prompt"))
    pieces = [piece for at in range(0, len(body), piece_bytes) for piece in reader.feed(body[at : at + piece_bytes])]
    return reader.end(), b"".join(data for _, data in pieces)


@pytest.mark.parametrize("piece_bytes", [1, 2, 7, 23, 2**20])
def test_fields_and_files_are_found_however_the_body_is_split(piece_bytes):
    audio = b"\r\n--b0und\r\n\r\n--%bX \x00\xff x--%b\r\n--" % (BOUNDARY, BOUNDARY)
    body = form(part("other", "x"), part("file", audio, "a.wav"), part("prompt", "héllo"), MODEL)
    found, data = read(body, piece_bytes)
    assert found.fields == {"prompt": "héllo", "model": "whisper-1"}
    (file,) = (one for one in found.parts if one.is_file)
    assert data == audio == body[file.start : file.start + file.size]


@pytest.mark.parametrize(
    "disposition", [b"form-data; name=model", b'Form-Data;NAME="model";', b'form-data; x="a;name=b"; name="model"']
)
def test_each_way_of_writing_a_name_is_read(disposition):
    body = form(b"--%b\r\ncontent-disposition: %b\r\n\r\nm\r\n" % (BOUNDARY, disposition))
    content_type = b'multipart/form-data; charset=utf-8; boundary="%b"' % BOUNDARY
    assert read(body, content_type=content_type)[0].fields == {"model": "m"}


REFUSED = {
    "twice": (form(MODEL, part("file", "x", "a"), MODEL), "ambiguous_field"),
    "another case": (form(MODEL, part("Model", "other")), "ambiguous_field"),
    "as a list": (form(MODEL, part("model[]", "other")), "ambiguous_field"),
    "as a file": (form(part("model", "other", "a.txt")), "ambiguous_field"),
    "escaped": (form(MODEL, part("mod%65l", "other")), "invalid_form"),
    "backslash": (form(MODEL, part("mod\\el", "other")), "invalid_form"),
    "two names": (form(MODEL, part('x"; name="model', "other")), "invalid_form"),
    "extended name": (form(MODEL, part("x\"; name*=utf-8''model; y=\"", "other")), "invalid_form"),
    "a word after the name": (
        form(MODEL, part('x"; y="z"; name', "other").replace(b'name"\r', b"name\r")),
        "invalid_form",
    ),
    "two dispositions": (
        form(part("x", "m", headers=b"Content-Disposition: form-data; name=model\r\n")),
        "invalid_form",
    ),
    "encoded": (form(part("model", "=6D", headers=b"Content-Transfer-Encoding: quoted-printable\r\n")), "invalid_form"),
    "inside a file": (form(MODEL, part("file", b"x\n" + HIDDEN, "a")), "invalid_form"),
    "before the first part": (b"x\n" + HIDDEN + b"\r\n" + form(MODEL), "invalid_form"),
    "after the end": (form(MODEL) + HIDDEN, "invalid_form"),
    "no name": (form(b"--%b\r\n\r\nx\r\n" % BOUNDARY), "invalid_form"),
    "no end": (MODEL, "invalid_form"),
    "empty": (b"", "invalid_form"),
    "long header": (form(part("x" * 5000, "")), "invalid_form"),
    "many headers": (form(part("x", "", headers=b"".join(b"h%d: x\r\n" % n for n in range(8)))), "invalid_form"),
    "many parts": (form(*[part("x", "")] * (MAX_PARTS + 1)), "too_many_parts"),
    "many boundaries": (form(part("file", b"\r\n--%b-x" % BOUNDARY * 3 * MAX_PARTS, "a")), "too_many_parts"),
    "long field": (form(part("prompt", "x" * (MAX_FIELDS_BYTES + 1))), "invalid_field"),
}


@pytest.mark.parametrize("piece_bytes", [11, 2**20])
@pytest.mark.parametrize(("body", "code"), REFUSED.values(), ids=REFUSED)
def test_a_form_that_is_broken_or_could_be_read_in_two_ways_is_refused(body, code, piece_bytes):
    with pytest.raises(BadCall) as refused:
        read(body, piece_bytes)
    assert refused.value.code == code


@pytest.mark.parametrize(
    "content_type", [b"multipart/form-data", FORM_TYPE + b"; boundary=other", b"multipart/mixed; boundary=x"]
)
def test_a_content_type_needs_one_boundary(content_type):
    with pytest.raises(BadCall, match="one boundary"):
        FormReader(content_type, ())


def test_a_broken_form_leaves_nothing_in_the_log(caplog):
    with pytest.raises(BadCall):
        read(b"--secret")
    assert not caplog.records

"""Multipart bodies, built without a library so that a test can break them."""

BOUNDARY = b"b0undary-of-the-test"
FORM_TYPE = b"multipart/form-data; boundary=" + BOUNDARY


def part(name, value, filename=None, headers=b""):
    disposition = f'form-data; name="{name}"' + (f'; filename="{filename}"' if filename else "")
    value = value if isinstance(value, bytes) else str(value).encode()
    return b"--%b\r\nContent-Disposition: %b\r\n%b\r\n%b\r\n" % (BOUNDARY, disposition.encode(), headers, value)


def form(*parts):
    return b"".join(parts) + b"--%b--\r\n" % BOUNDARY

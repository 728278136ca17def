import csv
import io
from decimal import Decimal

import pytest

from metering.tabular.writer import Verbatim, csv_lines, csv_pieces


def read(data):
    return list(csv.reader(io.StringIO(data.decode(), newline="")))


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+1", "-1", "@x", "\tx", "\rx", "  =1", "\n=1", "＝1", '=",\n"'])
def test_text_that_could_run_gets_an_apostrophe(text):
    assert read(b"".join(csv_pieces([text, "b"], [[text, "next"]]))) == [[f"'{text}", "b"], [f"'{text}", "next"]]


def test_numbers_and_plain_text_stay_as_they_are():
    row = [-5, Decimal("-1E-9"), Verbatim("-2.50"), None, True, "a=b", "", "日本"]
    assert csv_lines([row]).decode() == "-5,-0.000000001,-2.50,,true,a=b,,日本\r\n"


def test_a_long_file_comes_in_pieces():
    pieces = list(csv_pieces(["n"], ([n] for n in range(1200))))
    assert len(pieces) == 3
    assert read(b"".join(pieces)) == [["n"], *([str(n)] for n in range(1200))]

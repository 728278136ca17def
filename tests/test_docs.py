"""The README and the reference pages, held against the program."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from metering.core import config
from metering.meter import MAX_FIELDS, MAX_JSON_DEPTH, PROTOCOLS
from metering.server.metrics import Gauges, Metrics

ROOT = Path(__file__).resolve().parents[1]
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def page(name):
    return PAGES[ROOT / name]


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def test_the_reference_has_every_setting_and_no_other():
    rows = re.findall(r"^\| (`[a-z].*?) \|", page("docs/configuration.md"), re.MULTILINE)
    documented = {name for row in rows for name in re.findall("`(.*?)`", row)}
    real = {*config.Config.__struct_fields__, *config.Upstream.__struct_fields__} - {
        "seller",
        "invoices",
        "limits",
        "upstreams",
    }
    real |= {
        f"{table.__name__.lower()}.{name}"
        for table in (config.Seller, config.Invoices)
        for name in table.__struct_fields__
    }
    assert documented == real


def test_the_table_of_limits_has_the_real_defaults():
    rows = re.findall(r"^\| .*? \| ([\d,]+) ?(KiB|MiB)?.*? \| `(\w+)` \|", page("docs/limits.md"), re.MULTILINE)
    scale = {"": 1, "KiB": 2**10, "MiB": 2**20}
    documented = {name: int(number.replace(",", "")) * scale[unit] for number, unit, name in rows}
    assert documented == {name: getattr(config.Limits(), name) for name in config.Limits.__struct_fields__}
    assert f"body | {MAX_JSON_DEPTH} |" in page("docs/limits.md") and f"body | {MAX_FIELDS:,} |" in page(
        "docs/limits.md"
    )


def test_every_sample_configuration_loads(tmp_path):
    samples = [block for text in PAGES.values() for block in blocks(text, "toml")]
    for sample in samples:
        (tmp_path / "metering.toml").write_text(sample)
        config.load_config(tmp_path / "metering.toml")
    assert len(samples) >= 4


def test_the_pages_name_the_real_protocols_and_metrics():
    assert set(re.findall(r"^\| `/v1.*? \| `(.*?)` \|", page("docs/proxy.md"), re.MULTILINE)) == set(PROTOCOLS)
    served = Metrics("worker", None).render(Gauges(0, 0, 0, 0, 0, True)).decode()
    assert set(re.findall(r"`(metering_\w+)`", page("docs/operations.md"))) == set(re.findall(r"# TYPE (\S+)", served))


def test_every_link_and_make_target_exists_and_the_readme_lists_every_page():
    targets = re.search(r"^\.PHONY: (.*)", (ROOT / "Makefile").read_text(), re.MULTILINE)[1].split()
    for path, text in PAGES.items():
        assert set(re.findall(r"(?:`|^)make ([a-z-]+)", text, re.MULTILINE)) <= set(targets), path
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            linked = (path.parent / file).resolve() if file else path
            assert linked.exists(), (path, file)
            headings = re.findall(r"^#+ (.*)", PAGES.get(linked, ""), re.MULTILINE)
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings
            ], (path, anchor)
        assert path.name == "README.md" or f"(docs/{path.name})" in page("README.md")


@pytest.mark.parametrize("database", ["sqlite"])
def test_the_readmes_example_runs(proxy):
    (example,) = blocks(page("README.md"), "python")
    example = example.replace("http://127.0.0.1:8080", proxy.url).replace("YOUR_METERING_KEY", proxy.key)
    assert "word word" in subprocess.check_output([sys.executable, "-c", example], text=True)
    assert proxy.entry().outcome == "completed"

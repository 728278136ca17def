"""Checks the README and the manual against the program."""

import re
import subprocess
import sys
from pathlib import Path

from metering.core import config
from metering.meter import MAX_FIELDS, MAX_JSON_DEPTH, PROTOCOLS
from metering.server.metrics import Gauges, Metrics
from scripts import generate_reference
from tests.support.databases import sqlite_only

ROOT = Path(__file__).resolve().parents[1]
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]}


def page(name):
    return PAGES[ROOT / name]


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def test_the_reference_pages_are_what_the_code_generates():
    committed = {path: text for path, text in PAGES.items() if path.parent == generate_reference.FOLDER}
    assert committed == generate_reference.pages(), "Run: python -m scripts.generate_reference"


def test_the_reference_describes_every_setting_and_no_other():
    documented = {
        section.partition("\n")[0].strip("`[]"): set(re.findall(r"^\| `(\w+)` .*\. \|$", section, re.MULTILINE))
        for section in page("docs/reference/settings.md").split("\n## ")[1:]
    }
    tables = {
        "seller": config.Seller,
        "invoices": config.Invoices,
        "email": config.Email,
        "oidc": config.Oidc,
        "oidc.roles": config.OidcRole,
        "accounts": config.AccountCodes,
        "limits": config.Limits,
        "upstreams": config.Upstream,
    }
    real = {name: set(table.__struct_encode_fields__) for name, table in tables.items()}
    real["oidc"].remove("roles")
    assert documented == {"Top level": set(config.Config.__struct_fields__) - set(tables), **real}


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
    assert set(re.findall(r"^\| .*? \| `([a-z-]+)` \|", page("docs/routes.md"), re.MULTILINE)) == set(PROTOCOLS)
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
        assert path.name == "README.md" or f"({path.relative_to(ROOT)})" in page("README.md")


def test_the_example_of_the_public_python_names_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,) = blocks(page("docs/python.md"), "python")
    subprocess.run([sys.executable, "-c", example], check=True)
    assert (tmp_path / "metering-data" / "metering.db").exists()


@sqlite_only
def test_the_readmes_example_runs(proxy):
    (example,) = blocks(page("README.md"), "python")
    example = example.replace("http://127.0.0.1:8080", proxy.url).replace("YOUR_METERING_KEY", proxy.key)
    assert "word word" in subprocess.check_output([sys.executable, "-c", example], text=True)
    assert proxy.entry().outcome == "completed"

"""Runs the FinOps Foundation's validator on FOCUS files, or on exports of a ledger with every kind of charge.

The validator needs Python 3.12, so it lives in an environment of its own: see `make validate-focus`.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CRITERIA = (
    *("ACCOUNT_NAMING", "PUBLIC_PRICE_LIST", "NEGOTIATED_PRICING", "USAGE_MEASUREMENT", "UNIT_PRICING"),
    *("SUB_ACCOUNT", "TAGGING"),
)
# The validator applies both without their conditions: one fails any filled InvoiceId, and the other any empty one.
WRONG_RULES = {"InvoiceId-C-004-C", "InvoiceId-C-005-C"}
# An open month with a credit note has both kinds of row. Both then fail, and with them the two rules that join them.
THEIR_PARENTS = {"InvoiceId-C-000-O", "InvoiceId-C-003-C"}


def sample_files(folder: Path) -> list[Path]:
    sys.path.insert(0, str(ROOT))
    from metering.core.config import Config, Seller
    from metering.integrations.accounting import focus_export
    from metering.wiring.ledger import open_ledger
    from tests.support.months import FIRST, SECOND, busy_months

    ledger = open_ledger(Config(data_dir=str(folder / "data"), timezone="Europe/Berlin", seller=Seller(name="Example")))
    _, open_month = busy_months(ledger)
    paths = [folder / f"{month}.csv" for month in (FIRST, SECOND, open_month)]
    for path in paths:
        path.write_bytes(b"".join(focus_export(ledger, path.stem).pieces))
    ledger.db.close()
    return paths


def passes(validator: Path, path: Path, folder: Path) -> bool:
    """The validator exits with 0 whatever it finds, so its report is read."""
    criteria = ",".join(f"{name}_SUPPORTED" for name in CRITERIA)
    options = ["--validate-version", "1.2", "--block-download", "--applicability-criteria", criteria]
    run = subprocess.run([validator, "--data-file", path, *options], cwd=folder, capture_output=True, text=True)
    summary = re.search(r"Total: \d+ \| Pass: [1-9]\d* \| Fail: (\d+).*", run.stdout)
    if run.returncode or not summary:
        print(f"{path.name}: the validator gave no report.\n{run.stdout[-2000:]}{run.stderr[-2000:]}")
        return False
    failed = dict(re.findall(r"(\S+): FAIL(.*)", run.stdout))
    excused = WRONG_RULES | THEIR_PARENTS if failed.keys() >= WRONG_RULES else WRONG_RULES
    print(f"{path.name}: {summary[0]}")
    for rule, detail in failed.items():
        print(f"  {rule}: {'a known fault of the validator' if rule in excused else detail.strip()}")
    return len(failed) == int(summary[1]) and failed.keys() <= excused


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--validator", type=Path, required=True, help="the focus-validator program in its environment")
    parser.add_argument("files", type=Path, nargs="*")
    arguments = parser.parse_args()
    validator = arguments.validator.absolute()
    codes = next(validator.parents[1].glob("lib/*/site-packages/focus_validator/rules/currency_codes.csv"), None)
    if codes is None:
        parser.error(f"{validator} is not in an environment that has focus-validator.")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # It looks for this file below the working directory, and leaves its log there.
        (folder / "focus_validator/rules").mkdir(parents=True)
        shutil.copy(codes, folder / "focus_validator/rules")
        results = [passes(validator, path.absolute(), folder) for path in arguments.files or sample_files(folder)]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

"""The commands of docs/teams.md, taken from the page and run on an empty ledger."""

import re
import shlex
from pathlib import Path

from tests.support.databases import sqlite_only

GUIDE = (Path(__file__).parents[2] / "docs" / "teams.md").read_text()


@sqlite_only
def test_the_guide_leads_to_a_manager_who_makes_a_key_within_the_teams_limits(cli, api):
    *setting_up, leaving = "".join(re.findall(r"```sh\n(.*?)```", GUIDE, re.DOTALL)).splitlines()
    printed = "".join(cli(*shlex.split(line)[1:]).out for line in setting_up)
    manager = api.using(re.search(r"mt_\w+", printed)[0])
    allowance = api.using(manager.made("/keys", name="app")["secret"]).get("/allowance").json()
    assert (allowance["remaining"], allowance["tokens_per_minute"]) == ("500.000000000", 200_000)
    assert [row["action"] for row in cli.json("audit", "list", "--actor", "Search deploys")] == ["keys.create"]
    cli(*shlex.split(leaving)[1:])
    api.ledger.db.refresh()  # As a server does several times a second.
    assert manager.get("/keys").status_code == 401

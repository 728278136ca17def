"""Times whole exports, through the API and the command line, at an earlier commit and in the working tree.

The files must be the same, but for the columns that have been added since. The earlier commit takes minutes, so it
makes each file once, through a server that has started. Only the working tree's command has its start-up counted.
"""

import contextlib
import shutil
import time
import urllib.request

import pyarrow.parquet as pq

from benchmarks.installations import pair, parser_for, show


def through_the_api(installation, name):
    with contextlib.ExitStack() as stack:
        server = installation.serve(stack)

        def fetch(query):
            url = f"http://127.0.0.1:{server.port}/api/v1/exports/{name}?{query}"
            request = urllib.request.Request(url, headers={"Authorization": f"Bearer {installation.token}"})
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with opener.open(request) as answer, (installation.folder / name).open("wb") as file:
                shutil.copyfileobj(answer, file, 2**18)

        fetch("request_id=none")
        cpu_before_s = 0
        while server.cpu_s() - cpu_before_s > 0.05:  # A new server goes on loading for a while.
            cpu_before_s = server.cpu_s()
            time.sleep(0.5)
        started_s, cpu_before_s = time.monotonic(), server.cpu_s()
        fetch("")
        return time.monotonic() - started_s, server.cpu_s() - cpu_before_s


def through_the_command(installation, name):
    return installation.run("export", name, "--output", name)[1:]


def check_same(theirs, ours, size):
    if theirs.suffix == ".parquet":
        table = pq.read_table(theirs)
        assert table.num_rows == size and table.equals(pq.read_table(ours, columns=table.column_names))
        return
    with theirs.open("rb") as old, ours.open("rb") as new:
        same = sum(line.startswith((earlier[:-2] + b",", earlier)) for earlier, line in zip(old, new, strict=True))
    assert same == size + (theirs.suffix == ".csv"), f"only {same:,} lines of {ours.name} are the same"


def main():
    ways = {"api": through_the_api, "command": through_the_command}
    parser = parser_for(__doc__)
    parser.add_argument("--formats", default="csv,jsonl,parquet")
    parser.add_argument("--ways", default=",".join(ways))
    options = parser.parse_args()
    print(f"{options.size:,} entries: {options.against} / working tree. The API's CPU leaves out the Parquet writer's.")
    for database in options.databases.split(","):
        with pair(options.against, database) as installations:
            for installation in installations:
                installation.load(options.size)
            for name in (f"entries.{each}" for each in options.formats.split(",")):
                theirs = through_the_api(installations[0], name)
                files = [each.folder / name for each in installations]
                for way in options.ways.split(","):
                    show(f"{database}, {name}, {way}", theirs, ways[way](installations[1], name))
                    check_same(*files, options.size)
                for file in files:
                    file.unlink()


if __name__ == "__main__":
    main()

"""For how long other work keeps a writer from the ledger's lock."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import sqlalchemy as sa


@contextlib.contextmanager
def waits_for_the_lock(db):
    """Gives a list, which fills with a writer's waits in seconds."""
    done, waits_s = threading.Event(), [0]

    def write():
        while not done.wait(0.02):
            asked = time.perf_counter()
            with db.write() as connection:
                connection.execute(sa.select(sa.column("id")).select_from(sa.table("books")).with_for_update())
                waits_s.append(time.perf_counter() - asked)

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        try:
            yield waits_s
        finally:
            done.set()
        writing.result()

"""Batches, background responses, media and sockets for the fault simulation, each with its own upstream and keys."""

import contextlib
import itertools
import json
import random
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import ClassVar

import httpx
import sqlalchemy as sa
from websockets.exceptions import WebSocketException

from metering.ledger import tables
from metering.ledger.entries import entry_of, is_live
from tests.faults.traffic import was_on_a_lost_disk
from tests.support import media, websockets
from tests.support.deferred_callers import BACKGROUND, BATCHES, id_of
from tests.support.deferred_provider import DeferredProvider
from tests.support.upstream import Upstream

STANDARD_NANOS = 3_000_000


@dataclass
class Plan:
    number: int
    replica: int
    started_at: float
    ended_at: float = 0
    asked: int = 0
    seen: list = field(default_factory=list)
    """The ids of the work that was accepted, or of the turns that were read to their end."""


class SideTraffic:
    name: str
    url: str
    settings: ClassVar = {}
    """Further settings of its upstream."""

    def __init__(self):
        self.keys, self.plans, self._numbers = [], [], itertools.count()

    def run(self, seed, replicas, brake, enough):
        chance = random.Random(seed)
        while not enough.wait(0.2 + brake.pause_s()):
            self.plans.append(one := Plan(next(self._numbers), chance.randrange(len(replicas)), time.time()))
            headers = {"x-metering-tags": f"{self.name}={one.number}", "x-plan": str(one.number)}
            with contextlib.suppress(httpx.HTTPError, OSError, WebSocketException):
                self.call(one, chance, replicas[one.replica], chance.choice(self.keys), headers)
            one.ended_at = one.ended_at or time.time()

    def audit(self, world, excused_s, figures):
        charges, wrong, tags = defaultdict(list), [], tables.tag_values
        tagged = sa.select(tables.entries, tags.c.value).join(tags, tags.c.tag_set_id == tables.entries.c.tag_set_id)
        with world.ledger.db.read() as connection:
            for row in connection.execute(tagged.where(tags.c.name == self.name, is_live())):
                charges[int(row.value)].append(entry_of(row))
        served = self.served_by_plan()
        for one in self.plans:
            too_much, too_little = self.judge(one, served.get(one.number), charges[one.number], figures)
            is_excused = too_little and was_on_a_lost_disk(one, world.lost_disks, excused_s, one.ended_at)
            figures["excused"] += is_excused
            if too_much or (too_little and not is_excused):
                wrong.append(f"Charged too {'much' if too_much else 'little'}: {one} {charges[one.number]}")
        return wrong


class DeferredTraffic(SideTraffic):
    name = "deferred"

    def __init__(self, stack):
        super().__init__()
        self._provider = DeferredProvider(upstream := Upstream())
        self._provider.ends_after_s, self.url = 0.5, upstream.url
        stack.callback(upstream.close)

    def call(self, one, chance, replica, key, headers):
        self._provider.upstream.calls.clear()  # A long run would keep every body.
        kind, headers = chance.choice((*BATCHES, *BACKGROUND * 2)), headers | {"authorization": f"Bearer {key}"}
        with httpx.Client(base_url=replica.url, headers=headers, timeout=60, verify=False, trust_env=False) as http:
            if kind in BACKGROUND and chance.random() < 0.5:
                return self._stream(one, http, kind, leaves=chance.random() < 0.5)
            answer = kind.submit(http, ["m"] * (chance.randint(1, 150) if kind in BATCHES else 1))
            one.seen.append(id_of(answer))
            one.ended_at = time.time()
            for _ in range(chance.choice([0, 0, 3])):
                time.sleep(0.25)
                kind.fetch(http, one.seen[0])
            return None

    def _stream(self, one, http, kind, leaves):
        with http.stream("POST", kind.collection, json=kind.body(stream=True)) as answer:
            for line in answer.raise_for_status().iter_lines():
                event = json.loads(line[5:]) if line.startswith("data: {") else {}
                if not one.seen and (work := event.get("response") or event.get("interaction")):
                    one.seen.append(work["id"])
                    one.ended_at = time.time()
                    if leaves:
                        return

    def served_by_plan(self):
        return {int(work.headers["x-plan"]): work for work in self._provider.work.values()}

    def judge(self, one, work, charges, figures):
        """Work whose id the caller never saw may have only a flagged entry. All else is charged exactly."""
        paid = [entry.amount_nanos for entry in charges if entry.amount_nanos]
        owed = [STANDARD_NANOS] * len(work.requests) if work else []
        if owed and paid == owed:
            figures["batches charged" if charges[-1].batch_id else "responses charged"] += 1
        is_flagged = not (one.seen or paid) and any("usage_unknown" in entry.flags for entry in charges)
        return sum(paid) > sum(owed), paid != owed and not is_flagged


class MediaTraffic(SideTraffic):
    name = "media"
    settings: ClassVar = {"provider": "openai"}
    # 600 text tokens at 5, 400 image tokens at 10 and 4,160 at 40; and 40 seconds at 0.006 a minute.
    IMAGE_NANOS, TRANSCRIPT_NANOS = 173_400_000, 4_000_000

    def __init__(self, stack):
        super().__init__()
        self._upstream, self._owed = Upstream(), {}
        self._upstream.script, self.url = self._answer, self._upstream.url
        stack.callback(self._upstream.close)

    async def _answer(self, call):
        self._upstream.calls.clear()  # A long run would keep every body.
        is_image = "images" in call.path
        self._owed[int(call.headers["x-plan"])] = self.IMAGE_NANOS if is_image else self.TRANSCRIPT_NANOS
        transcript = media.plain(text=media.SPOKEN, usage={"type": "duration", "seconds": 40})
        await call.answer(media.images(usage=media.IMAGE_USAGE) if is_image else transcript)

    def call(self, one, chance, replica, key, headers):
        headers = headers | {"authorization": f"Bearer {key}"}
        with httpx.Client(base_url=replica.url, headers=headers, timeout=60, verify=False, trust_env=False) as http:
            if chance.random() < 0.5:
                answer = http.post("/v1/images/generations", json={"model": "gpt-image-1", "prompt": "a cat"})
            else:
                form = {"data": {"model": "whisper-1"}, "files": {"file": ("a.wav", media.wav(40))}}
                answer = http.post("/v1/audio/transcriptions", **form)
            one.seen.append(answer.raise_for_status().json())

    def served_by_plan(self):
        return self._owed

    def judge(self, one, owed, charges, figures):
        """A request that reached the upstream has one entry, which is exact if its answer was seen."""
        paid = [entry.amount_nanos or 0 for entry in charges]
        figures["media charged"] += paid == [owed]
        too_much = len(paid) > 1 or sum(paid) > (owed or self.IMAGE_NANOS)
        return too_much, bool(owed and not paid) or bool(one.seen and paid != [owed])


class SocketTraffic(SideTraffic):
    name = "sockets"

    def __init__(self, stack):
        super().__init__()
        self._provider = stack.enter_context(websockets.SocketUpstream())
        self._provider.script, self.url = websockets.answers(words=10, gap_s=0.03), self._provider.url

    def call(self, one, chance, replica, key, headers):
        dialect = chance.choice(websockets.DIALECTS)
        with websockets.dial(replica, dialect, key=key, headers=headers) as socket:
            for _ in range(chance.randint(1, 3)):
                one.asked += 1
                socket.ask()
                if chance.random() < 0.15:
                    socket.read_words(2)
                    return socket.drop()
                one.seen.append(socket.read_turn())
            return None

    def served_by_plan(self):
        return {int(peer.headers["x-plan"]): peer for peer in self._provider.peers}

    def judge(self, one, peer, charges, figures):
        """Each turn that began has one entry, and each that was read to its end has the provider's figures."""
        begun, done = (peer.turns_begun, peer.turns_done) if peer else (0, 0)
        exact = sum(entry.amount_nanos == STANDARD_NANOS for entry in charges)
        figures["turns charged"] += exact
        too_much = len(charges) > one.asked or exact > done or any(e.amount_nanos > STANDARD_NANOS for e in charges)
        return too_much, len(charges) < begun or exact < len(one.seen)

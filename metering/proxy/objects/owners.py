"""Records who owns each stored object, and refuses a request that names another customer's."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Collection, Iterable
from functools import partial

from metering.accounts.keys import Key
from metering.core.errors import NotFound
from metering.core.times import now_ms
from metering.db import Database, DatabaseUnavailable
from metering.ledger.journal import Journal
from metering.ledger.records import Request, StoredObject
from metering.meter.objects.access import Made
from metering.meter.objects.ids import Reference, is_storable
from metering.meter.objects.made import Finder, Found
from metering.proxy.objects.hooks import Hooks
from metering.proxy.objects.lookups import ById, Lookups
from metering.proxy.offload import Offloader
from metering.upstreams.target import Target

WAIT_S = 1
"""How long an id may take to get from another worker's journal to the database."""
REMEMBERED_IDS = 20_000

_POLL_EVERY_S = 0.1
_AT_ONCE = 500  # Streams get their turn between one such lot of ids and the next.


class Owners:
    def __init__(self, db: Database, journal: Journal, offloader: Offloader) -> None:
        self.hooks = Hooks()
        self._journal = journal
        self._offloader = offloader
        self._lookups, self._polls = Lookups(db), Lookups(db, _POLL_EVERY_S)
        self._read: OrderedDict[str, list[StoredObject]] = OrderedDict()
        """What the database has said. Its rows never change."""
        self._made: OrderedDict[str, list[StoredObject]] = OrderedDict()
        """What this worker has journalled. It counts only where the database has no earlier owner."""

    def record(self, objects: Iterable[StoredObject]) -> bool:
        """Call it before the caller can see their ids. Returns whether any is new to this worker."""
        new = []
        for stored in objects:
            known = self._made.get(stored.id, [])
            if is_storable(stored.id) and (merged := _merged(known, [stored])) != known:
                _remember(self._made, stored.id, merged)
                new.append(stored)
        if new:
            self._journal.own(new)
        return bool(new)

    def check_writable(self) -> None:
        """Refuses a request that may make an object, while its owner could not be recorded."""
        self._journal.check_writable()

    def record_ids(self, customer_id: str, key_id: str, upstream: str, found: Iterable[Found]) -> None:
        self.record([StoredObject(*one, upstream, customer_id, key_id, now_ms()) for one in found])

    def finder(self, request: Request, makes: tuple[Made, ...], named: Iterable[Reference] = ()) -> Finder:
        """Records what the request's answer makes."""
        return Finder(makes, named, partial(self.record_ids, request.customer_id, request.key_id, request.upstream))

    async def require(self, key: Key, kind: str, object_id: str) -> StoredObject:
        """The customer's own object, or a 404."""
        return (await self.check(key, [Reference(kind, object_id)]))[0]

    async def check_body(self, key: Key, body: bytes, target: Target | None = None) -> list[StoredObject]:
        """`check`, for all that a JSON document names."""
        return await self.check(key, await self._offloader.references(key.id, body), target)

    async def check(
        self, key: Key, references: Collection[Reference], target: Target | None = None, passes_unknown: bool = False
    ) -> list[StoredObject]:
        """The customer's own objects among these. Another customer's is a 404, and by default so is an unknown one.

        Two upstreams may share an account with the provider, so an object on any of them counts.
        """
        own, listed, give_up_at = [], list(references), time.monotonic() + WAIT_S
        for start in range(0, len(listed), _AT_ONCE):
            if start:
                await asyncio.sleep(0)
            own += await self._check_some(key, listed[start : start + _AT_ONCE], target, passes_unknown, give_up_at)
        return own

    async def _check_some(
        self, key: Key, references: list[Reference], target: Target | None, passes_unknown: bool, give_up_at: float
    ) -> list[StoredObject]:
        own, is_first = [], True
        while references:
            needed = [one for one in references if not (passes_unknown or one.may_be_unknown)]
            known, outage = await self._find(references, key, self._lookups if is_first else self._polls)
            unknown = set()
            for reference in references:
                objects = [stored for stored in known.get(reference.id, ()) if stored.kind == reference.kind]
                if objects:
                    own.append(_own(key, reference, objects, target))
                else:
                    unknown.add(reference)
            references, is_first = [one for one in needed if one in unknown], False
            if references and outage:
                raise outage
            if references and time.monotonic() + _POLL_EVERY_S > give_up_at:
                raise not_found(references[0])
        return own

    async def own_among(self, key: Key, target: Target, kind: str, ids: Iterable[str]) -> dict[str, StoredObject]:
        """The customer's objects with these ids, for a list. It does not wait for unknown ones."""
        references = [Reference(kind, one) for one in ids]
        known, outage = await self._find(references, key, self._lookups)
        if outage:
            raise outage
        deciding = (_deciding([one for one in known.get(r.id, ()) if one.kind == kind], target) for r in references)
        return {one.id: one for objects in deciding for one in objects if one.customer_id == key.customer_id}

    async def of_anyone(self, kind: str, object_id: str) -> StoredObject | None:
        """For an id that is itself a credential. Whoever guesses at those causes at most ten reads a second."""
        give_up_at = time.monotonic() + WAIT_S
        objects = self._read.get(object_id) or self._made.get(object_id)
        while not objects and time.monotonic() + _POLL_EVERY_S < give_up_at:
            if objects := (await self._polls.find([object_id])).get(object_id):
                _remember(self._read, object_id, objects)
        return next((stored for stored in objects or () if stored.kind == kind), None)

    async def _find(
        self, references: Iterable[Reference], key: Key, lookups: Lookups
    ) -> tuple[ById, DatabaseUnavailable | None]:
        """The objects by their ids. In an outage, only those that this worker remembers."""
        read: ById = {}
        missing, outage = set(), None
        for reference in references:
            objects = read[reference.id] = self._read.get(reference.id, [])
            is_own = any(one.kind == reference.kind and one.customer_id == key.customer_id for one in objects)
            if not is_own and is_storable(reference.id):
                missing.add(reference.id)
        if missing:
            try:
                found = await lookups.find(missing)
            except DatabaseUnavailable as error:
                found, outage = {}, DatabaseUnavailable(error.cause)
            for object_id in missing.intersection(found):
                read[object_id] = found[object_id]
                _remember(self._read, object_id, found[object_id])
        return {one: _merged(objects, self._made.get(one, ())) for one, objects in read.items()}, outage


def not_found(reference: Reference) -> NotFound:
    """It is the same for another customer's object as for one that does not exist."""
    return NotFound(f"There is no {reference.kind} with the id {reference.id[:100]!a}.")


def _own(key: Key, reference: Reference, objects: list[StoredObject], target: Target | None) -> StoredObject:
    own = [stored for stored in _deciding(objects, target) if stored.customer_id == key.customer_id]
    if not own:
        raise not_found(reference)
    return max(own, key=lambda stored: (key.allows_upstream(stored.upstream), stored.at_ms))


def _deciding(objects: list[StoredObject], target: Target | None) -> list[StoredObject]:
    """Separate providers can issue the same id. The object on the upstream that is asked is then the one meant."""
    return [stored for stored in objects if target and stored.upstream == target.name] or objects


def _merged(earlier: list[StoredObject], later: Iterable[StoredObject]) -> list[StoredObject]:
    taken = [(stored.kind, stored.upstream) for stored in earlier]
    return earlier + [stored for stored in later if (stored.kind, stored.upstream) not in taken]


def _remember(cache: OrderedDict[str, list[StoredObject]], object_id: str, objects: list[StoredObject]) -> None:
    cache[object_id] = objects
    cache.move_to_end(object_id)
    if len(cache) > REMEMBERED_IDS:
        cache.popitem(last=False)

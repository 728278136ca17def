from starlette.routing import BaseRoute

from metering.ledger.books import Ledger


def routes(ledger: Ledger) -> list[BaseRoute]:
    return []

"""Keeps the public modules of earlier releases importable, by forwarding them to where their contents are now."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

_MOVED = {
    "metering.app": ["metering.server.app"],
    "metering.config": ["metering.core.config"],
    "metering.errors": ["metering.core.errors"],
    "metering.handover": [],
    "metering.handover.accounting": ["metering.integrations.accounting"],
    "metering.handover.reconcile": ["metering.reconciliation"],
    "metering.handover.reconcile.statement": ["metering.reconciliation.statement"],
    "metering.ledger.books": ["metering.ledger.posting", "metering.wiring.ledger"],
    "metering.ledger.webhooks": ["metering.webhooks"],
    "metering.meter.usage": ["metering.usage.readings"],
    "metering.money": ["metering.core.money"],
    "metering.schema": ["metering.wiring.schema"],
    "metering.times": ["metering.core.times"],
}


class _Forwarder(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in _MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        for moved in map(import_module, _MOVED[module.__name__]):
            names = [name for name in vars(moved) if name == "__all__" or not name.startswith("_")]
            vars(module).update({name: getattr(moved, name) for name in names})


def install() -> None:
    sys.meta_path.append(_Forwarder())

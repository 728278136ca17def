"""Checks of rollups."""

from metering.verify.checks import Checks

checks = Checks()

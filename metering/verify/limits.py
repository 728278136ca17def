"""Checks of limits."""

from metering.verify.checks import Checks

checks = Checks()

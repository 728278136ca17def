"""Checks of rates."""

from metering.verify.checks import Checks

checks = Checks()

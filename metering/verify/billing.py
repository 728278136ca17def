"""Checks of billing."""

from metering.verify.checks import Checks

checks = Checks()

"""Endpoints for budgets."""

from metering.api.routing import Endpoints

endpoints = Endpoints()

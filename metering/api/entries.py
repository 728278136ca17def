"""Endpoints for entries."""

from metering.api.routing import Endpoints

endpoints = Endpoints()

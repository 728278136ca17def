"""Endpoints for events."""

from metering.api.routing import Endpoints

endpoints = Endpoints()

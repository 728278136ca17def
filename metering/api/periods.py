"""Endpoints for periods."""

from metering.api.routing import Endpoints

endpoints = Endpoints()

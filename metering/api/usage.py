"""Endpoints for usage."""

from metering.api.routing import Endpoints

endpoints = Endpoints()

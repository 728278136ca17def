"""Endpoints for accounting."""

from metering.api.routing import Endpoints

endpoints = Endpoints()

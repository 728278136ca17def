"""Endpoints for credits."""

from metering.api.routing import Endpoints

endpoints = Endpoints()

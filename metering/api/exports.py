"""Endpoints for exports."""

from metering.api.routing import Endpoints

endpoints = Endpoints()

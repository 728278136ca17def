"""Endpoints for reconcile."""

from metering.api.routing import Endpoints

endpoints = Endpoints()

"""Endpoints for invoices."""

from metering.api.routing import Endpoints

endpoints = Endpoints()

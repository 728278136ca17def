"""Endpoints for webhooks."""

from metering.api.routing import Endpoints

endpoints = Endpoints()

"""Endpoints for prices."""

from metering.api.routing import Endpoints

endpoints = Endpoints()

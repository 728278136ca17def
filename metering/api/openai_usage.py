"""Endpoints for openai usage."""

from metering.api.routing import Endpoints

endpoints = Endpoints()

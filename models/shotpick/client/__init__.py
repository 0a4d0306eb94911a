"""Clients of a Shotpick server."""

from shotpick.client.asynchronous import AsyncClient
from shotpick.client.blocking import Client

__all__ = ["AsyncClient", "Client"]

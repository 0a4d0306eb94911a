"""Clients of a Shotpick server."""

from shotpick.client.clients import AsyncClient, Client

__all__ = ["AsyncClient", "Client"]

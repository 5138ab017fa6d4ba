"""Clients of a Maljury service. Importing them loads no model library."""

from ensemble.client.remote import AsyncClient, Client

__all__ = ["AsyncClient", "Client"]

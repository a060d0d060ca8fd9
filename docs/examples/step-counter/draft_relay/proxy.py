"""Runs in a small process of its own, which has no memory to spare for torch."""

from .client import Client


def relay(send, requests):
    client = Client(send)
    return [client.draft(tokens) for tokens in requests]

"""Bytes and reports become views: the inputs that providers read."""

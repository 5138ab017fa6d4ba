"""Bundles: sets of models with their jury and their card."""

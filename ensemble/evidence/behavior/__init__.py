"""The view `behavior`: the API calls that a sandbox logged."""

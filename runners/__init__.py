"""All that knows BentoML: one thin service per engine, and the entry service that composes them."""

"""What `bentoml serve` loads."""

from runners.entry import Maljury

__all__ = ["Maljury"]

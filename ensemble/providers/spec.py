"""How a bundle names a provider: its engine, its view and its file."""

from typing import Literal, get_args

from pydantic import BaseModel, ConfigDict, Field

TreeEngineName = Literal["lightgbm", "xgboost", "forest", "anomaly"]
Vendor = Literal["openai", "anthropic", "gemini"]
ViewName = Literal["ember", "header", "behavior", "memory", "table", "digest"]

TREE_ENGINES: tuple[TreeEngineName, ...] = get_args(TreeEngineName)
VENDORS: tuple[Vendor, ...] = get_args(Vendor)


class ProviderSpec(BaseModel):
    """`python` is an installed plug-in of this name; `outside` is a score that comes with the scan.

    The view `table` is a user's own columns, which `evaluate` can feed and a scan cannot.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str = Field(min_length=1, max_length=64)
    engine: TreeEngineName | Vendor | Literal["python", "outside"]
    view: ViewName | None = None
    file: str | None = None
    features: tuple[str, ...] | None = None

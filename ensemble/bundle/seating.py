"""From a bundle's list of providers to providers that can be asked."""

from collections.abc import Mapping

from ensemble.bundle import guest
from ensemble.bundle.manifest import Bundle
from ensemble.providers.base import Provider
from ensemble.providers.batching import Batched
from ensemble.providers.engine import Engine, LocalEngine, TreeProvider
from ensemble.providers.family import FamilyProvider
from ensemble.providers.own import OutsideProvider, PluginProvider
from ensemble.providers.spec import TREE_ENGINES, TreeEngineName
from ensemble.settings import Settings


def local_engine(bundle: Bundle, name: TreeEngineName) -> LocalEngine:
    specs = (spec for spec in bundle.manifest.models if spec.engine == name)
    files = {spec.name: bundle.path_of(spec.file) for spec in specs if spec.file}
    if name == "lightgbm" and (guest_name := guest.guest_name(bundle.manifest)):
        files[guest_name] = guest.FOLDER / guest.FILE
    return LocalEngine(name, bundle.id, files)


def seat(bundle: Bundle, settings: Settings, engines: Mapping[str, Engine] | None = None) -> list[Provider]:
    """The tree models run in `engines`, or else in this process."""
    engines = engines or {name: local_engine(bundle, name) for name in TREE_ENGINES}
    engines = {name: Batched(engine) for name, engine in engines.items()}
    providers: list[Provider] = []
    for spec in bundle.manifest.providers:
        if spec.engine in engines:
            providers.append(TreeProvider(spec, bundle.id, engines[spec.engine]))
        elif spec.engine == "python":
            providers.append(PluginProvider(spec, settings.runner_timeout))
        elif spec.engine == "outside":
            providers.append(OutsideProvider(spec))
    if guest_name := guest.guest_name(bundle.manifest):
        providers.append(guest.Guest(guest_name, bundle.id, engines["lightgbm"]))
    if bundle.manifest.family:
        providers.append(FamilyProvider(bundle.manifest.family, bundle.id, engines))
    return providers

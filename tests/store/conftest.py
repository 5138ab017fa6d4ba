import pytest

from ensemble.settings import Settings
from ensemble.store import Store


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    return request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None


@pytest.fixture
async def open_store(database_url, anyio_backend):
    """Each call gives another store on the same database, as a replica has."""
    opened = []

    def open_store(**settings):
        opened.append(Store(Settings.load(**{"database_url": database_url} | settings)))
        return opened[-1]

    yield open_store
    for store in opened:
        await store.close()


@pytest.fixture
def store(open_store):
    return open_store()

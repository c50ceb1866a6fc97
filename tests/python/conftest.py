import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """Each test starts with an empty cache, and leaves the user's alone."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("NETKILN_CACHE_DIR", str(folder))
    monkeypatch.delenv("NETKILN_CACHE_MB", raising=False)
    return folder

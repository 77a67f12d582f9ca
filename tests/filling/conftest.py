import pytest

from tests.helpers import for_fill


@pytest.fixture(scope="session")
def tiny(tiny):
    return for_fill(tiny)

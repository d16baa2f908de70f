import pytest

from models import friends_coffee


@pytest.fixture(scope="module")
def coffee():
    return friends_coffee.model(friends_coffee.simulate()).fit()

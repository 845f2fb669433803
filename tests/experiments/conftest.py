import pytest

import alphainvest as ai


@pytest.fixture
def stream():
    with ai.open_stream("s", storage="sqlite://", rule="paced") as opened:
        yield opened
        if not opened.ledger.is_new:
            opened.verify()

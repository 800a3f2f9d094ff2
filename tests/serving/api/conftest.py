import pytest

from tests.serving.api.servers import start_server


@pytest.fixture(scope="module")
def client(configure_session, color_model):
    with start_server(color_model, max_megabytes=2, max_megapixels=1) as client:
        yield client


@pytest.fixture(scope="module")
def stain_client(configure_session, stain_model):
    with start_server(stain_model, max_megapixels=1, max_windows=100) as client:
        yield client

import pytest

from tests.support.studies import create_labelling_app, write_placeholder_clips


@pytest.fixture
def api(cartpole_workspace):
    write_placeholder_clips(cartpole_workspace)
    return create_labelling_app(cartpole_workspace)

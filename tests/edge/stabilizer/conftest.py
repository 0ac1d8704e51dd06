import pytest

from tests.support.rendered_clips import render_rotation_clip


@pytest.fixture(scope="session")
def rotation_clip():
    return render_rotation_clip()

import pytest

from tests.support.camera_testbed import CAMERA_MODELS, CameraTestbed


@pytest.fixture(params=CAMERA_MODELS)
def testbed(request):
    return CameraTestbed(request.param)

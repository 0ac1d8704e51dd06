from concurrent.futures import Future

from steadyedge.bursts.burst_data import BurstData
from steadyedge.live.burst_ipc import compute_socket_address, request_burst_log, serve_burst_requests
from steadyedge_bridge.errors import DeviceError
from tests.support.assertions import expect_error
from tests.support.live import create_grey_frame, create_small_rig


def test_request_burst_log_gets_first_servers_burst_or_error_and_none_without_server(tmp_path):
    rig = create_small_rig()
    address, futures = compute_socket_address(rig, tmp_path / "rig.toml"), [Future(), Future()]
    burst = BurstData([create_grey_frame(0.18, 2, 1)], rig)
    futures[0].set_result(burst)
    futures[1].set_exception(DeviceError("Injected error.", code="burst.interrupted"))

    with serve_burst_requests(address, lambda: futures.pop(0)), serve_burst_requests(address, Future):
        assert request_burst_log(address) == burst.encode_log()
        with expect_error(DeviceError, "burst.interrupted", "Injected error."):
            request_burst_log(address)

    assert request_burst_log(address) is None

import gpiod

from steadyedge.live.triggers import ButtonTrigger


def test_button_with_contact_bounce_fires_once(tmp_path, monkeypatch):
    edge_events = []

    class FakeRequest:
        def wait_edge_events(self, timeout):
            return bool(edge_events)

        def read_edge_events(self):
            return [edge_events.pop() for _ in range(len(edge_events))]

    def request_lines(path, config, consumer):
        settings = config["GPIO27"]
        assert (settings.bias, settings.edge_detection) == (gpiod.line.Bias.PULL_UP, gpiod.line.Edge.FALLING)
        return FakeRequest()

    monkeypatch.setattr(gpiod, "request_lines", request_lines)
    (tmp_path / "gpiochip0").touch()
    button = ButtonTrigger("27", tmp_path)

    assert not button.poll_event()
    edge_events += ["press", "bounce"]
    assert [button.poll_event(), button.poll_event()] == [True, False]

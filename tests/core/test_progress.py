import logging
from types import SimpleNamespace

from mctg.core import progress


def test_long_work_writes_its_pace_to_a_log_file(monkeypatch, caplog):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    with caplog.at_level(logging.INFO, "mctg"), progress.progress("training", 16, 10) as advance:
        for _ in range(6):
            clock.now += 60
            advance(1)
    assert caplog.messages == [
        "  training: 12/16, about 0:04:00 left",
        "  training: 14/16, about 0:02:00 left",
    ]

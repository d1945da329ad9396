import sys

from ibdissect.capture.source import open_source
from ibdissect.cli import session
from tests.support import SAMPLE


def test_long_work_gets_a_progress_bar_on_a_terminal(monkeypatch, capsys):
    monkeypatch.setattr(session, "_PATIENCE_SECONDS", -1)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with open_source(SAMPLE) as source, session.progress(source) as tracked:
        assert list(tracked("ab")) == ["a", "b"]
    output = capsys.readouterr()
    assert ("/3.0 kB" in output.err, output.out) == (True, "")

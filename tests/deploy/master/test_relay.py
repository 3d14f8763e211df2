"""A process's log, as it reaches the journal."""

import io
import json

from kuntur.deploy.master.logfiles import LogRelay


def test_each_new_whole_line_is_passed_on_once_as_json(tmp_path):
    log = tmp_path / "redis.log"
    log.write_text("from an earlier master\n")
    relay, output = LogRelay(log, "redis"), io.StringIO()
    for piece in (b'{"event": "ready"}\nha', b'lf "a" line\xff\n\n', b""):
        with log.open("ab") as stream:
            stream.write(piece)
        relay.copy_to(output)
    log.write_text("rotated\n")
    relay.copy_to(output)
    first, *others = map(json.loads, output.getvalue().splitlines())
    assert first == {"event": "ready"}
    texts = [(each["daemon"], each["text"]) for each in others]
    assert texts == [("redis", 'half "a" line\ufffd'), ("redis", "rotated")]

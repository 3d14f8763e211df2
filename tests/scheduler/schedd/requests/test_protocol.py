"""Every declared request and reply survives the wire, and keeps the shape of its version."""

import subprocess
import sys
from collections.abc import Sequence
from enum import Enum
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import pytest

from kuntur.scheduler.schedd import daemon
from kuntur.scheduler.schedd.requests.server import RequestParser
from kuntur.scheduler.schedd.requests.session import RequestError
from kuntur.shared.ipc.packing import pack, unpack
from kuntur.shared.protocol.client import (
    diagnosis,
    events,
    jobs,
    pool,
    results,
    saved_results,
    shell,
    spool,
    web,
)
from kuntur.shared.protocol.client.request import (
    CLIENT_IS_OLDER,
    PROTOCOL_VERSION,
    SCHEDD_IS_OLDER,
    ClientRequest,
    decoder,
)

KINDS = [
    kind
    for module in (diagnosis, events, jobs, pool, results, saved_results, shell, spool, web)
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, ClientRequest)
    if kind.__module__ == module.__name__
]
PARSER = RequestParser(KINDS)
PLAIN = {int: 3, float: 0.5, str: "caf\udce9", bytes: b"\0", bool: True, Any: "any"}


def example(kind):
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return example(arguments[0])
    if origin is Literal:
        return arguments[-1]
    if origin in (list, Sequence):
        return [example(arguments[0])]
    if origin is dict:
        return {example(arguments[0]): example(arguments[1])}
    if origin is tuple:
        return tuple(map(example, arguments))
    if hasattr(kind, "_fields"):
        return kind._make(map(example, get_type_hints(kind).values()))
    if kind in PLAIN or kind is NoneType:
        return PLAIN.get(kind)
    return next(iter(kind))


def shape(kind):
    """A type as it is on the wire, where classes and their fields have no names."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType, Literal):
        return "|".join(map(repr if origin is Literal else shape, arguments))
    if origin in (list, Sequence):
        return f"[{shape(arguments[0])}]"
    if origin is dict:
        return "{" + ":".join(map(shape, arguments)) + "}"
    if origin is tuple or hasattr(kind, "_fields"):
        return f"({','.join(map(shape, arguments or get_type_hints(kind).values()))})"
    return "int" if issubclass(kind, Enum) else kind.__name__


def signature(kind):
    types = get_type_hints(kind)
    fields = " ".join(f"{name}={shape(types[name])}" for name in kind.field_names)
    reply = " ".join(map(shape, kind.reply_types()))
    return f"{kind.wire_name} v{kind.version} {fields} -> {reply}"


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.wire_name)
def test_a_request_and_its_reply_arrive_as_they_were_sent(kind):
    types = get_type_hints(kind)
    sent = kind(**{name: example(types[name]) for name in kind.field_names})
    received = PARSER.parse(unpack(pack(sent.to_frame())))
    # By `repr`, since a tuple equals a named tuple.
    assert (type(received), repr(vars(received))) == (kind, repr(vars(sent)))
    for each in kind.reply_types():
        assert repr(decoder(each)(unpack(pack(example(each))))) == repr(example(each))


def test_a_request_changes_only_along_with_its_version():
    """Add a line for a new request or version. A line that a release has had must never change."""
    recorded = Path(__file__).with_name("signatures.txt").read_text().splitlines()
    assert sorted(map(signature, KINDS)) == recorded
    assert len({kind.wire_name for kind in KINDS}) == len(KINDS)
    assert max(kind.version for kind in KINDS) == PROTOCOL_VERSION


def test_each_request_has_one_handler():
    classes = [each for name, each in vars(daemon).items() if name.endswith("Handlers")]
    routed = [route.kind for each in classes for route in object.__new__(each).routes()]
    assert sorted(kind.wire_name for kind in routed) == sorted(kind.wire_name for kind in KINDS)


def test_a_field_with_a_default_may_be_left_out():
    request = PARSER.parse([1, "summarize", {"selection": [[], [7], [], ""]}])
    assert (request.selection.clusters, request.totals_only) == ([7], False)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (None, "not of the form"),
        ([], "not of the form"),
        (["1", "info", {}], "not of the form"),
        ([1, ["info"], {}], "not of the form"),
        ([1, "info", []], "Bad info request"),
        ([1, "was_submitted", {}], "missing required field `cluster`"),
        ([1, "was_submitted", {"cluster": "7"}], "Expected `int`, got `str`"),
        ([1, "was_submitted", {"cluster": 7, "proc": 0}], "unknown field `proc`"),
        ([1, "act", {"action": "delete", "selection": [[], [], [], ""]}], "'delete'"),
        ([PROTOCOL_VERSION + 1, "query", {}], SCHEDD_IS_OLDER),
        ([PROTOCOL_VERSION + 1, "a frame", "of", "another form"], SCHEDD_IS_OLDER),
        ([1, "kept_file", {}], CLIENT_IS_OLDER),
        ([1, "withdrawn", {}], CLIENT_IS_OLDER),
    ],
)
def test_a_frame_that_cannot_be_served_is_refused_with_the_reason(frame, message):
    with pytest.raises(RequestError) as refusal:
        PARSER.parse(frame)
    assert message in str(refusal.value)


def test_the_client_loads_no_slow_library():
    code = "import sys, kuntur.shared.client.web_schedd, kuntur.shared.protocol.client.diagnosis;"
    code += "import kuntur.shared.protocol.client.events; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"msgspec", "asyncio", "redis", "pika", "structlog"} & set(loaded)

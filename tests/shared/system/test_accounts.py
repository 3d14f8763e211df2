"""Accounts are looked up off the loop, and an outage is not taken for "no such user"."""

import asyncio
import os
import pwd
import subprocess
import sys
import threading
from queue import SimpleQueue

import pytest

from kuntur.shared.system import blocking
from kuntur.shared.system.accounts import find_account, network_sources
from kuntur.shared.system.blocking import LookupCache

NSS_MODULE = """
#include <errno.h>
#include <nss.h>
#include <stddef.h>
#include <unistd.h>

enum nss_status _nss_lab_getpwnam_r(const char *name, void *pw, char *buf, size_t n, int *error) {
    if (*name == 'h') pause();
    *error = *name == 'b' ? EAGAIN : ENOENT;
    if (*name == 'b') return NSS_STATUS_TRYAGAIN;
    return *name == 'd' ? NSS_STATUS_UNAVAIL : NSS_STATUS_NOTFOUND;
}
"""
ASK = """
import asyncio, ctypes
from kuntur.shared.system.accounts import DirectoryError, find_account
getattr(ctypes.CDLL(None), "__nss_configure_lookup")(b"passwd", b"files lab")
async def main():
    for name in ("hung", "down", "busy", "unknown", "root"):
        try:
            print(getattr(find_account(name), "pw_uid", None))
        except DirectoryError:
            print("outage")
asyncio.run(main())
"""


def test_accounts_are_those_of_the_system():
    assert find_account("root") == find_account(0) == pwd.getpwuid(0)
    assert [find_account(name) for name in ("no such user", "", "root\0x", "\ud800")] == [None] * 4


def test_an_nss_module_that_fails_or_hangs_is_an_outage(need_programs, tmp_path):
    need_programs("cc")
    build = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libnss_lab.so.2"]
    subprocess.run(build, input=NSS_MODULE, text=True, check=True)
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", ASK], env=environment, text=True)
    assert printed.split() == ["outage", "outage", "outage", "None", "0"]


def test_the_last_answer_serves_during_an_outage_but_not_after_it(monkeypatch):
    monkeypatch.setattr(blocking, "_FRESH_SECONDS", 0)
    answers = SimpleQueue()

    def ask(_):
        if isinstance(answer := answers.get(), Exception):
            raise answer
        return answer

    async def outage():
        lookups = LookupCache(ask)
        for answer, expected in [("old", "old"), (OSError(), "old"), ("new", "new")]:
            answers.put(answer)
            await lookups.refresh("key")
            assert lookups.get("key") == expected

    asyncio.run(outage())


def test_a_hung_call_takes_one_thread_and_holds_up_no_other_key():
    never, calls = threading.Event(), []
    lookups = LookupCache(lambda key: calls.append(key) or key == "well" or never.wait())

    async def ask():
        for _ in range(100):
            with pytest.raises(TimeoutError):
                lookups.get("hung")
        await lookups.refresh("well")
        assert lookups.get("well")

    asyncio.run(ask())
    never.set()
    assert sorted(calls) == ["hung", "well"]


@pytest.mark.parametrize(
    ("line", "has_sssd", "sources"),
    [
        ("passwd: files systemd # ldap", False, []),
        ("passwd:  files ldap [NOTFOUND=return] nis", False, ["ldap", "nis"]),
        ("passwd: sss files systemd", False, []),
        ("passwd: sss files systemd", True, ["sss"]),
    ],
)
def test_which_sources_depend_on_a_server(tmp_path, line, has_sssd, sources):
    (tmp_path / "nsswitch.conf").write_text(f"group: winbind\n{line}\nhosts: dns\n")
    if has_sssd:
        (tmp_path / "sssd").mkdir()
        (tmp_path / "sssd/sssd.conf").touch()
    assert network_sources(tmp_path) == sources

import resource
import socket

from kuntur.shared.daemon.notify import notify


def test_a_daemon_without_descriptors_only_misses_a_sign_of_life(monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as supervisor:
        supervisor.bind("")
        monkeypatch.setenv("NOTIFY_SOCKET", "@" + supervisor.getsockname()[1:].decode())
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
        try:
            notify("missed")
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        notify("heard")
        assert supervisor.recv(9) == b"heard"

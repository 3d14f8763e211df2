"""A real S3 server, SeaweedFS, on loopback and without telemetry."""

import json
import subprocess
import urllib.error
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path
from xml.etree import ElementTree

from kuntur.deploy.brokers.rabbitmq import reserve_port
from kuntur.shared.storage.s3 import S3Access, S3Key

from .conda_programs import installed
from .waiting import wait_until

KEY = S3Key("test-key-id", "never+shown/secret")
BUCKET = "study"

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_SERVICES = ("master", "volume", "filer", "s3")


class S3Server:
    """It has one bucket. `key_files` are for jobs."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def __enter__(self):
        weed = installed("weed", "seaweedfs >=4.18,<5")
        key = {"accessKey": KEY.key_id, "secretKey": KEY.secret}
        owner = {
            "name": "owner",
            "credentials": [key],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (self.folder / "s3.json").write_text(json.dumps({"identities": [owner]}))
        (self.folder / "key-id").write_text(f"{KEY.key_id}\n")
        (self.folder / "secret").write_bytes(f"\ufeff{KEY.secret}\r\n".encode())
        with ExitStack() as held:
            ports = {
                f"{service}.port{kind}": held.enter_context(reserve_port()).getsockname()[1]
                for service in _SERVICES
                for kind in ("", ".grpc")
            }
        options = {
            **ports,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "dir": ".",
            "master.telemetry": "false",
            "master.raftHashicorp": "true",
            "master.electionTimeout": "400ms",
            "master.heartbeatInterval": "100ms",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 64,
            "volume.minFreeSpace": "100MiB",
            "filer.localSocket": "filer.sock",
            "s3": "true",
            "s3.config": "s3.json",
            "s3.localSocket": "s3.sock",
            "s3.port.iceberg": 0,
        }
        self.endpoint = f"http://127.0.0.1:{ports['s3.port']}"
        self._ports = ports.values()
        self._access = S3Access(self.endpoint, "", KEY, "")
        with (self.folder / "log").open("wb") as log:
            command = [weed, "server", *(f"-{name}={value}" for name, value in options.items())]
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        try:
            wait_until(self._takes_objects, "the S3 server", timeout=120)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        for port in self._ports:  # it also listens on sockets there, whatever it is told
            for path in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                path.unlink(missing_ok=True)

    @property
    def attributes(self):
        """For a job's ad."""
        return {
            "AWSEndpointUrl": self.endpoint,
            "EC2AccessKeyId": str(self.folder / "key-id"),
            "EC2SecretAccessKey": str(self.folder / "secret"),
        }

    @property
    def submit_lines(self):
        return (
            f"aws_endpoint_url = {self.endpoint}\n"
            f"aws_access_key_id_file = {self.folder}/key-id\n"
            f"aws_secret_access_key_file = {self.folder}/secret\n"
        )

    def put(self, key, content):
        self._request("PUT", key, content)

    def get(self, key):
        return self._request("GET", key)

    def keys(self, prefix):
        return self._listed({"list-type": "2", "prefix": prefix})

    def unfinished_uploads(self):
        return self._listed({"uploads": ""})

    def _listed(self, query):
        listing = ElementTree.fromstring(self._request("GET", "", query=query))
        return sorted(key.text for key in listing.iterfind(".//{*}Key"))

    def _request(self, method, key, content=None, query=None):
        address = self._access.address(method, f"s3://{BUCKET}/{key}", query)
        headers = {"Content-Type": "application/octet-stream"}
        request = urllib.request.Request(address, content, headers, method=method)
        with _DIRECT.open(request, timeout=60) as answer:
            return answer.read()

    def _takes_objects(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with suppress(OSError):
            with suppress(urllib.error.HTTPError):  # the bucket may be there by now
                self._request("PUT", "")
            self.put("ready", b"yes")
            return True
        return False

"""A real `kuntur web`, and a client of it that is logged in."""

import datetime
import ipaddress
import re
import subprocess

import requests
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class Server:
    """`with Server(pool) as server:`. `command` wraps the command line, as `Users.command` does."""

    def __init__(self, pool, *options, env=(), command=list, certificate=None):
        tls = ["--certificate", certificate] if certificate else []
        self._words = command(["kuntur", "web", "--listen", "0", *map(str, [*options, *tls])])
        self._certificate = certificate
        self._env = {**pool.env, **dict(env)}

    def __enter__(self):
        self._process = subprocess.Popen(
            self._words, env=self._env, stdout=subprocess.PIPE, text=True
        )
        line = next(line for line in self._process.stdout if "://" in line)
        self.link = re.search(r"https?://\S+", line)[0]
        self.url = re.match(r"https?://[^/]+", self.link)[0]
        return self

    def __exit__(self, *_):
        self._process.terminate()
        self._process.communicate()

    def client(self, token=None):
        """Logged in with the token, or else by the printed link."""
        client = Client(self.url)
        client.verify = str(self._certificate) if self._certificate else True
        page = client.get(f"/login?token={token}" if token else self.link).text
        client.key = re.search(r'data-key="([^"]+)"', page)[1]
        client.headers["Authorization"] = f"Bearer {client.key}"
        return client


class Client(requests.Session):
    def __init__(self, url):
        super().__init__()
        self.trust_env = False
        self.url = url

    def request(self, method, url, **options):
        return super().request(method, url if "://" in url else self.url + url, **options)

    def act(self, action, *jobs, **more):
        return self.post("/act", data={"action": action, "job": jobs, "back": "/queue"} | more)


def make_certificate(folder):
    """One file with a self-signed certificate for 127.0.0.1 and web.test, and its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name.from_rfc4514_string("CN=web")
    names = [x509.DNSName("web.test"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
    day, pem = datetime.timedelta(1), serialization.Encoding.PEM
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    draft = draft.add_extension(x509.SubjectAlternativeName(names), critical=False)
    plain = (serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path = folder / "web.pem"
    path.write_bytes(
        draft.sign(key, hashes.SHA256()).public_bytes(pem) + key.private_bytes(pem, *plain)
    )
    return path


def tab_counts(response):
    found = re.findall(r'>(\w+) <span class="muted">([0-9,]+)</span></a>', response.text)
    return {label: int(number.replace(",", "")) for label, number in found}


def jobs_in(response):
    return re.findall(r'<td><a href="/jobs/([0-9.]+)', response.text)


def start_script(pool, folder, script, *lines):
    """Submit a shell script that runs in a sandbox, and then waits for the file `gate`."""
    waiting = f"while [ ! -e {folder}/gate ] && [ -e {folder} ]; do sleep 0.2; done"
    (folder / "job.sh").write_text(f"#!/bin/sh\n{script}\necho ready\n{waiting}\necho done\n")
    (folder / "job.sh").chmod(0o755)
    files = ["output = out", "error = err", "should_transfer_files = YES"]
    kept = 'transfer_output_files = ""'
    text = "\n".join(["executable = job.sh", "log = log", *files, kept, *lines, "queue"])
    return f"{pool.submit(text, folder)}.0"

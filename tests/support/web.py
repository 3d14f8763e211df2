"""A real `kuntur web`, and a client of it that is logged in."""

import re
import subprocess

import requests


class Server:
    """`with Server(pool) as server:`. `command` wraps the command line, as `Users.command` does."""

    def __init__(self, pool, *options, env=(), command=list):
        self._words = command(["kuntur", "web", "--listen", "0", *map(str, options)])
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
        assert client.get(f"/login?token={token}" if token else self.link).ok
        return client


class Client(requests.Session):
    def __init__(self, url):
        super().__init__()
        self.trust_env = False
        self.url = url

    def request(self, method, url, **options):
        return super().request(method, url if "://" in url else self.url + url, **options)

    def form_key(self):
        return re.search(r'name="key" value="(\w+)"', self.get("/machines").text)[1]

    def act(self, action, *jobs, **more):
        fields = {"key": self.form_key(), "action": action, "job": jobs, "back": "/queue"}
        return self.post("/act", data=fields | more)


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

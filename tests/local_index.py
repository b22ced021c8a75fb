"""Package indexes of local files, and a server for them on the loopback address."""

import base64
import hashlib
import http.server
import os
import sys
import threading
import zipfile
from contextlib import contextmanager

from adbench.versions.build import make_environment, site_packages

WORK = "def work():\n    return [sum(range(2000)) for _ in range({})][0]\n"


class LocalIndex:
    def __init__(self, folder):
        self.folder, self.url = folder, folder.as_uri()
        folder.mkdir()

    @classmethod
    def as_default(cls, folder, monkeypatch):
        """The only index in the user's settings, beside an environment of the user's."""
        found = cls(folder / "index")
        make_environment(sys.executable, folder / "env")
        found.env, found.python = folder / "env", str(folder / "env/bin/python")
        for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
            monkeypatch.delenv(name)
        for name in ("XDG_CONFIG_HOME", "XDG_CONFIG_DIRS"):
            monkeypatch.setenv(name, str(folder / "settings"))
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("PIP_INDEX_URL", found.url)
        return found

    def add(self, name, release, source=WORK.format(1), needs=(), installed=False, module=None):  # noqa: B008
        """Returns the wheel."""
        (self.folder / name).mkdir(exist_ok=True)
        stem = f"{name.replace('-', '_')}-{release}"
        lines = [f"Name: {name}", f"Version: {release}", *(f"Requires-Dist: {n}" for n in needs)]
        files = {
            f"{module or name.replace('-', '_')}.py": source,
            f"{stem}.dist-info/METADATA": "\n".join(["Metadata-Version: 2.1", *lines]),
            f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
        }
        files[f"{stem}.dist-info/RECORD"] = "".join(f"{name},,\n" for name in files)
        path = self.folder / name / f"{stem}-py3-none-any.whl"
        with zipfile.ZipFile(path, "w") as wheel:
            for inner, text in files.items():
                wheel.writestr(inner, text)
            if installed:
                wheel.extractall(site_packages(self.env))
        links = (f'<a href="{p.name}">{p.name}</a>' for p in (self.folder / name).glob("*.whl"))
        (self.folder / name / "index.html").write_text("\n".join(links))
        return path

    @contextmanager
    def served(self, login):
        """Gives the host and port. Any other `user:password` is answered with 401."""
        folder, wanted = self.folder, f"Basic {base64.b64encode(login.encode()).decode()}"

        class Handler(http.server.SimpleHTTPRequestHandler):
            def __init__(self, *arguments):
                super().__init__(*arguments, directory=folder)

            def send_head(self):
                if self.headers["Authorization"] == wanted:
                    return super().send_head()
                return self.send_error(401)

            def log_message(self, *_):
                pass

        with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            try:
                yield f"127.0.0.1:{server.server_port}"
            finally:
                server.shutdown()


def hash_of(wheel):
    return f"sha256:{hashlib.sha256(wheel.read_bytes()).hexdigest()}"

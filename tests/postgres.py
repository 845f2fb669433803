"""A temporary PostgreSQL server on loopback."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

PASSWORD = "s3cret-of-the-tests"


def find_programs():
    """The folder that holds initdb, or None."""
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    found = shutil.which("initdb") or (installed and installed[-1])
    return Path(found).resolve().parent if found else None


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def find_server(name):
    """A program that Debian keeps off an ordinary user's path, or None."""
    return shutil.which(name) or shutil.which(name, path="/usr/sbin")


@contextmanager
def listening(command, port, **options):
    """Runs a server's process, from when it takes connections to the end of the block."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, **options)
        try:
            while not _takes_connections(port):
                assert process.poll() is None, (log.seek(0), log.read())
                time.sleep(0.02)
            yield
        finally:
            process.terminate()
            process.wait()


def _takes_connections(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Postgres:
    """A running server inside a `with` block; `new_database()` gives the URL of an empty one."""

    def __init__(self, programs):
        self.programs, self.port, self.numbers = programs, free_port(), itertools.count()
        # initdb refuses to run as root.
        self.user = "postgres" if os.geteuid() == 0 else None

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="alphainvest-postgres-"))
        (self.folder / "password").write_text(PASSWORD)
        if self.user:
            shutil.chown(self.folder, self.user)
        self._run("initdb", "-U", "tester", "--pwfile=password", "-A", "md5", "-E", "UTF8", "-N")
        self.start()
        return self

    def __exit__(self, *_):
        try:
            self.stop()
        finally:
            shutil.rmtree(self.folder)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -N 200"
        self._run("pg_ctl", "start", "-w", "-l", "log", "-o", options)

    def stop(self):
        """Stop at once, as a crash would: the next start must recover."""
        self._run("pg_ctl", "stop", "-w", "-m", "immediate")

    def url(self, user="tester"):
        return f"postgresql://{user}:{PASSWORD}@127.0.0.1:{self.port}/postgres"

    def new_database(self):
        """A new user sees only the schema of that name, which is far cheaper than a database."""
        import psycopg

        name = f"test_{next(self.numbers)}"
        with psycopg.connect(self.url()) as connection:
            connection.execute(f"CREATE USER {name} PASSWORD '{PASSWORD}'")
            connection.execute(f"CREATE SCHEMA AUTHORIZATION {name}")
        return self.url(name)

    def encoded_database(self, encoding):
        """The URL of an empty database in this encoding."""
        import psycopg

        name = f"test_{next(self.numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(
                f"CREATE DATABASE {name} ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0"
            )
        return self.url().removesuffix("postgres") + name

    @contextmanager
    def pgbouncer(self, url, sessions=2):
        """The same database through PgBouncer in transaction mode, with few sessions to share."""
        direct, port = sa.make_url(url), free_port()
        users, settings = self.folder / f"users-{port}", self.folder / f"pgbouncer-{port}.ini"
        users.write_text(f'"{direct.username}" "{PASSWORD}"')
        settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = md5\nauth_file = {users}\npool_mode = transaction\n"
            f"default_pool_size = {sessions}\nserver_round_robin = 1\nserver_login_retry = 1\n"
        )
        with listening([find_server("pgbouncer"), settings], port, user=self.user):
            yield direct.set(port=port).render_as_string(hide_password=False)

    def _run(self, program, *arguments):
        command = [self.programs / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, capture_output=True)

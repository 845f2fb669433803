"""Each way to send tests, behind one call: records in, and answers or an error's words out."""

import io
import json
import re
import sqlite3
import sys
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from fastapi.testclient import TestClient

import alphainvest as ai
from alphainvest.serialise import to_json
from alphainvest.service.app import create_app
from alphainvest.service.settings import Settings

ANSWER = ("p_value", "level", "rejected", "wealth")
EVENT = "kind, test_id, step, position, group_id, p_value, e_value, level, stake, rejected, wealth"


class Refused(Exception):
    """An error's message, with each argument that it names as Python and the commands share it."""

    def __init__(self, message):
        keyword = r"(?:read_tests\(\.\.\., )?(\w+)=(?:'[^']*'|\[[^\]]*\]|\w*)\)?"
        message = re.sub(keyword, r"<\1>", message.strip().removeprefix("error: "))
        flag = r"--(skip-missing)|--([\w-]+) [\w,]+"
        super().__init__(re.sub(flag, lambda m: f"<{(m[1] or m[2]).replace('-', '_')}>", message))


@dataclass(frozen=True)
class Call:
    """Tests as records, in which the keys named in `context` are context."""

    tests: list[dict]
    context: tuple[str, ...] = ()
    rule: str = "paced"
    trust: tuple[str, ...] = ()

    def frame(self):
        return pd.DataFrame(self.tests)

    def nested(self):
        """The records as JSON sends them, with the context in an object of its own."""
        return [
            {key: cell for key, cell in test.items() if key not in self.context}
            | {"context": {key: test[key] for key in self.context if key in test}}
            for test in json.loads(to_json(self.tests))
        ]

    def flags(self):
        flags = ["--rule", self.rule, "--json"]
        for name in ("context", "trust"):
            flags += [f"--{name}", ",".join(getattr(self, name))] * bool(getattr(self, name))
        return flags


class Doors:
    """Every method named in TABLES, REPLAYS and SINGLES sends a call to the stream of its name."""

    TABLES = ("frame", "reader", "csv", "parquet", "excel", "batch")
    REPLAYS = ("replay", "replay_command")
    SINGLES = ("one", "one_command", "one_request", "pipe")

    def __init__(self, cli, monkeypatch):
        self.cli, self.monkeypatch = cli, monkeypatch
        self.storage = str(Path("alphainvest.db").absolute())
        app = create_app(Settings("the-token-that-writes", storage=self.storage))
        self.http = TestClient(app, headers={"Authorization": "Bearer the-token-that-writes"})

    def send(self, door, call):
        """The answers in the order of the records, or the words of the refusal."""
        try:
            rows = getattr(self, door)(door, call)
        except ai.AlphaInvestError as error:
            return str(Refused(str(error)))
        except Refused as error:
            return str(error)
        return [{name: row.get(name) for name in ANSWER} for row in json.loads(to_json(rows))]

    def stored(self, door):
        """A stream's events after its creation, less their times; None if there is no stream."""
        if door not in ai.list_streams(self.storage):
            return None
        query = (
            f"SELECT {EVENT}, context, detail FROM alphainvest_events WHERE test_id != '' AND "
            "stream_id = (SELECT id FROM alphainvest_streams WHERE name = ?) ORDER BY seq"
        )
        with closing(sqlite3.connect(self.storage)) as connection:
            rows = connection.execute(query, [door]).fetchall()
        return [(*row[:-2], *(json.loads(text or "{}") for text in row[-2:])) for row in rows]

    def frame(self, name, call):
        with ai.open_stream(name, self.storage, call.rule) as stream:
            return stream.test_many(call.frame(), call.context, trust=call.trust)

    def reader(self, name, call):
        path = self._save(call, ".jsonl")
        tests = ai.tables.read_tests(path, context=call.context, trust=call.trust)
        with ai.open_stream(name, self.storage, call.rule) as stream:
            return stream.test_many(tests, call.context, trust=call.trust)

    def csv(self, name, call):
        return self._feed(name, call, ".csv")

    def parquet(self, name, call):
        return self._feed(name, call, ".parquet")

    def excel(self, name, call):
        return self._feed(name, call, ".xlsx")

    def batch(self, name, call):
        self._post("/streams", {"name": name, "rule": call.rule})
        return self._post(f"/streams/{name}/batch", {"tests": call.nested(), "trust": call.trust})

    def replay(self, name, call):
        return ai.replay(call.frame(), call.rule, context=call.context, trust=call.trust)

    def replay_command(self, name, call):
        return self._run("replay", self._save(call, ".csv"), *call.flags())[0]["decisions"]

    def one(self, name, call):
        with ai.open_stream(name, self.storage, call.rule) as stream:
            return [stream.test(**test) for test in call.nested()]

    def one_command(self, name, call):
        answers = []
        for test in call.nested():
            test["context"] = json.dumps(test["context"])
            first = ["test", name, test.pop("id"), "--rule", call.rule, "--json"]
            flags = [f"--{key.replace('_', '-')}={cell}" for key, cell in test.items()]
            answers += self._run(*first, *flags)
        return answers

    def one_request(self, name, call):
        self._post("/streams", {"name": name, "rule": call.rule})
        return [self._post(f"/streams/{name}/tests", test) for test in call.nested()]

    def pipe(self, name, call):
        lines = io.BytesIO("\n".join(map(json.dumps, call.nested())).encode())
        self.monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(lines)))
        return self._run("feed", name, "-", *call.flags())

    def _save(self, call, ending):
        ai.tables.write_table(call.frame(), f"tests{ending}")
        return f"tests{ending}"

    def _feed(self, name, call, ending):
        return self._run("feed", name, self._save(call, ending), *call.flags())[0]["decisions"]

    def _run(self, *arguments):
        result = self.cli(*arguments)
        if result.returncode:
            raise Refused(result.stderr)
        return [json.loads(line) for line in result.stdout.splitlines()]

    def _post(self, path, body):
        response = self.http.post(path, json=body)
        if response.is_error:
            raise Refused(response.json()["detail"])
        return response.json()

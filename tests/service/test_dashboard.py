"""The dashboard in a real browser."""

import functools
import re
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

import alphainvest as ai
from alphainvest.service import appraisals
from tests import browsers
from tests.postgres import free_port, listening
from tests.service.serving import READ_TOKEN, TOKEN, Remote, Server, path
from tests.service.test_proxies import SETTINGS
from tests.worth import programme

MARKUP = '<img src=x onerror="document.title=1"></td>{{7*7}}&amp;/#?'

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser(require):
    with browsers.chromium(require("chromium")) as launched:
        yield launched


@pytest.fixture(scope="module")
def shop(sqlite_server):
    """The decisions of a stream of experiments."""
    with ai.open_stream("shop", sqlite_server.storage, rule="paced") as stream:
        return programme.decide(stream)


@pytest.fixture
def page(browser, sqlite_server):
    """A page that must raise no error, break no policy, and ask no other host for anything."""
    faults = []
    with browser.new_context(base_url=sqlite_server.url) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Security Policy" in said.text and faults.append(said))
        page.on("request", lambda sent: "//127.0.0.1:" in sent.url or faults.append(sent))
        yield page
    assert not faults


@pytest.fixture
def one(sqlite_server, name):
    return Remote(sqlite_server, name)


def visit(page, token=READ_TOKEN, **place):
    page.goto(f"/?{urlencode(place)}#token={token}")


def part(remote, name, **place):
    """A part's words, with no browser."""
    answer = remote.client.get(f"/dashboard/{name}", params={"stream": remote.name, **place})
    return " ".join(re.sub("<[^>]+>", " ", answer.raise_for_status().text).split())


def test_the_link_logs_in_and_leaves_no_token_behind(page, one):
    visit(page, search=one.name)
    page.get_by_role("link", name=one.name).click()
    expect(page.get_by_text("There is no decision yet.")).to_be_visible()
    page.go_back()
    assert READ_TOKEN not in page.url
    assert page.context.cookies() == []
    other = page.context.new_page()
    other.goto(page.url)
    expect(other.get_by_role("link", name=one.name)).to_be_visible()
    page.get_by_role("button", name="Log out").click()
    for tab in (page, other):
        expect(tab.get_by_label("Token")).to_be_visible()


def test_a_wrong_token_asks_for_the_right_one(page, one):
    visit(page, "wrong", search=one.name)
    expect(page.get_by_role("alert")).to_contain_text("not the server's token")
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.get_by_role("link", name=one.name)).to_be_visible()
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_stream_updates_by_itself_and_explains_a_test(page, one):
    one.send("start", id="slow", context={"team": "cart"})
    visit(page, stream=one.name, list="running")
    expect(page.locator("#running")).to_contain_text("slow")
    wealth = one.send("finish", id="slow", p_value=1e-9)["wealth"]
    expect(page.locator("#running")).to_have_count(0)
    page.get_by_role("link", name="Tests 1").click()
    expect(page.locator("#tests .good")).to_have_text("discovery")
    assert float(page.locator("#wealth .value").first.inner_text()) == pytest.approx(wealth, 0.01)
    page.get_by_role("link", name="slow").click()
    expect(page.locator("#why li")).to_have_text(one.read("explain", id="slow")["lines"])
    expect(page.locator("#context")).to_contain_text("cart")


def test_tests_are_paged_and_searched(page, one):
    one.send("start", id="slow")
    one.send("batch", tests=[{"id": f"exp-{n}", "p_value": 0.5} for n in range(27)])
    one.send("finish", id="slow", p_value=0.5)
    visit(page, stream=one.name)
    ids = page.locator("#tests a")
    expect(ids.first).to_have_text("slow")
    page.get_by_role("link", name="Older").click()
    expect(ids).to_have_text(["exp-2", "exp-1", "exp-0"])
    page.get_by_label("Search tests").press_sequentially(" XP-2 ")
    expect(ids).to_have_text([*(f"exp-2{n}" for n in range(6, -1, -1)), "exp-2"])
    page.reload()
    expect(page.get_by_label("Search tests")).to_have_value("XP-2")
    expect(ids).to_have_count(8)


def test_users_text_stays_text(page, sqlite_server):
    remote = Remote(sqlite_server, MARKUP)
    remote.send("start", id=MARKUP, group=MARKUP, context={MARKUP: MARKUP})
    remote.send("abandon", id=MARKUP, reason=MARKUP)
    visit(page, search=MARKUP)
    page.get_by_role("link", name=MARKUP).click()
    expect(page.locator("h1")).to_have_text(MARKUP)
    page.locator("#tests").get_by_role("link", name=MARKUP).click()
    expect(page.locator("#context td")).to_have_text([MARKUP, MARKUP])
    expect(page.locator(".notice.caution")).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0
    page.goto(f"/?{urlencode({'stream': MARKUP + '!'})}")
    expect(page.get_by_role("alert")).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0


def test_experiments_are_filtered_by_verdict_team_and_date_in_the_address(page, shop):
    visit(page, stream="shop")
    wins = shop[shop["rejected"]]
    expect(page.locator("#lead .value").first).to_have_text(str(len(wins)))
    expect(page.locator("#lead")).to_contain_text(
        re.compile("expected from the wins.*traffic", re.S)
    )
    page.get_by_label("Verdict").select_option("ship")
    page.get_by_label("Team").select_option("cart")
    page.get_by_label("Started from").fill("2024-01-10")
    page.get_by_label("Started until").fill("2024-05-24")
    wanted = [name for name in wins["experiment"] if "cart-Idea-003" <= name <= "cart-Idea-048"]
    names = page.locator("#experiments a")
    expect(names).to_have_text(sorted(set(wanted), reverse=True))
    assert page.url.endswith("outcome=ship&team=cart&since=2024-01-10&until=2024-05-24")
    page.reload()
    expect(names).to_have_count(len(set(wanted)))
    expect(page.get_by_label("Team")).to_have_value("cart")


def test_an_experiment_shows_its_path_between_its_lines(page, shop):
    arms = shop[shop["role"] == "primary"].groupby("experiment").filter(lambda arms: len(arms) == 1)
    for outcome, line, side in (("win", "win", 1), ("stopped", "stop", -1), ("running", "win", -1)):
        arm = arms[arms["outcome"] == outcome].iloc[0]
        visit(page, stream="shop", experiment=arm["experiment"])
        expect(page.locator("#arms .tag")).to_have_text(outcome)
        expect(page.locator("#guardrails")).to_contain_text("returns")
        expect(page.locator("#progress")).to_contain_text(f"{arm['units']:,} of 40,000 units")
        score, limit = (
            [list(map(float, point.split(","))) for point in drawn.get_attribute("points").split()]
            for drawn in (page.locator("polyline.path"), page.locator(f"polyline.{line}"))
        )
        across, down = score[-1]
        assert side * (dict(limit)[across] - down) > 0
        assert (limit[-1][0] > across) == (outcome == "running")


def test_every_view_fits_a_phone(page, shop, one):
    long = "a_very_long_name_with_no_place_to_break_it_" * 4
    one.send("batch", tests=[{"id": long + end, "p_value": 1.234e-6} for end in "ab"])
    page.set_viewport_size(browsers.PHONE)
    views = [{}, {"stream": "shop"}, {"stream": "shop", "experiment": shop["experiment"].iloc[0]}]
    for place in (*views, {"stream": one.name, "test": long + "a"}, {"stream": one.name}):
        visit(page, **place)
        expect(page.locator("#pulse")).to_contain_text("Updated")
        assert browsers.faults_of_layout(page) == []
    expect(page.locator("#tests a")).to_have_text([long + "b", long + "a"], use_inner_text=True)


def test_back_and_reload_keep_the_scroll(page, shop):
    visit(page, stream="shop")
    link = page.locator("#experiments a").nth(20)
    link.scroll_into_view_if_needed()
    scrolled = page.evaluate("new Promise((go) => requestAnimationFrame(() => go(scrollY)))")
    assert scrolled > 0
    link.click()
    expect(page.locator("#arms")).to_be_visible()
    for move in (page.go_back, page.reload):
        move()
        expect(page.locator("#pulse")).to_contain_text("Updated")
        assert page.evaluate("scrollY") == scrolled


def test_a_refresh_keeps_focus_and_selection(page, one):
    one.send("tests", id="first", p_value=0.123)
    visit(page, stream=one.name)
    page.get_by_role("link", name="first").focus()
    page.get_by_role("cell", name="0.123").evaluate("(at) => getSelection().selectAllChildren(at)")
    one.send("tests", id="second", p_value=1e-9)
    expect(page.locator("#tests a")).to_have_text(["second", "first"])
    expect(page.get_by_role("link", name="first")).to_be_focused()
    assert page.evaluate("getSelection().toString()").strip() == "0.123"


def test_it_works_in_firefox(sqlite_server, shop):
    updated = "() => document.querySelector('#pulse')?.textContent"
    with browsers.firefox() as tab:
        for place in (f"&experiment={shop['experiment'].iloc[0]}", ""):
            tab.goto(f"{sqlite_server.url}/?stream=shop{place}#token={READ_TOKEN}")
            tab.wait_for_function(updated)
            assert browsers.faults_of_layout(tab) == []
        tab.evaluate("() => new Promise((go) => (onscroll = go, scrollTo(0, 900))).then(() => 0)")
        tab.command("reload", wait="complete")
        tab.wait_for_function(updated)
        assert tab.evaluate("() => scrollY") == 900


def test_two_workers_behind_a_proxy_through_an_outage(page, postgres, require, tmp_path):
    storage, ports = postgres.new_database(), {"passes": free_port(), "rewrites": free_port()}
    with ai.open_stream("a//b", storage, rule="paced") as stream:
        programme.decide(stream, 30)
    with Server(storage, "--workers", 2, "--prefix", "/tools/ai") as server:
        origin = server.url.removesuffix("/tools/ai")
        (tmp_path / "nginx.conf").write_text(SETTINGS.format(server=origin, **ports))
        nginx = [require("nginx"), "-p", tmp_path, "-c", "nginx.conf", "-e", "log"]
        with listening(nginx, ports["rewrites"]):
            page.goto(f"http://127.0.0.1:{ports['rewrites']}/tools/ai/#token={READ_TOKEN}")
            page.get_by_role("link", name="a//b").click()
            page.locator("#wealth figure").scroll_into_view_if_needed()
            alert = page.get_by_role("alert")
            postgres.stop()
            try:
                expect(alert).to_contain_text("Not up to date: the database")
                expect(alert).to_be_in_viewport(ratio=1)
                expect(page.locator("#experiments a")).to_have_count(25)
            finally:
                postgres.start()
            expect(alert).to_be_hidden()
            page.locator("#experiments a").last.click()
            expect(page.locator("#arms")).to_be_visible()


def test_after_a_restart_the_page_says_that_the_login_has_ended(page, tmp_path):
    port, alert = free_port(), page.get_by_role("alert")
    with Server(tmp_path / "a.db", "--port", port, variables={}) as server:
        page.goto(f"{server.url}/#token={server.token}")
        expect(page.get_by_text("There is no stream yet")).to_be_visible()
    expect(alert).to_contain_text("the server does not answer")
    with Server(tmp_path / "a.db", "--port", port, variables={}):
        expect(alert).to_contain_text("Your login has ended")


def test_another_site_cannot_use_the_login(page, one, sqlite_server, tmp_path):
    visit(page, TOKEN, stream=one.name)
    expect(page.locator("#lead .cards")).to_be_visible()
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{site.server_port}/")
        site.shutdown()
    attempts = """async ([write, read]) => {
        const body = '{"id": "x", "p_value": 0.5}';
        await fetch(write, {method: "POST", body, mode: "no-cors", credentials: "include"});
        return fetch(read, {credentials: "include"}).then(() => "read", () => "blocked");
    }"""
    urls = [sqlite_server.url + path(one.name, route) for route in ("tests", "status")]
    assert page.evaluate(attempts, urls) == "blocked"
    assert one.read("status")["tests"] == 0
    assert "frame-ancestors 'none'" in one.client.get("/").headers["content-security-policy"]


def test_every_kind_of_test_has_a_page(remote):
    arm = {"count": 1000, "successes": 100}
    ab = {"control": arm, "treatment": arm | {"successes": 300}, "alternative": "greater"}
    remote.send("tests", id="e", e_value=1e9)
    remote.send("tests", id="gain", ab=ab)
    remote.send("tests", id="invalid", ab=ab | {"split": [1, 3]})
    remote.send("start", id="peeked")
    remote.send("peek", id="peeked", ab=ab | {"treatment": arm, "planned_size": 9000})

    remote.send("tests", id="held", p_value=0.5, lag=0)

    assert re.search(r"\be discovery 1e\+09", part(remote, "listing", list="tests"))
    assert "peeked running" in part(remote, "listing", list="tests", search="EEK")
    assert "Another 1 had invalid" in part(remote, "overview")
    words = {"e": "1e+09 e-value", "gain": "or more.", "invalid": "Why it", "peeked": "2,000"}
    for test, expected in words.items():
        assert expected in part(remote, "test", test=test)
    assert not re.search("level|effect", part(remote, "test", test="invalid"))


def test_every_stage_of_an_experiment_has_a_page(sqlite_server, name):
    remote = Remote(sqlite_server, name)

    def totals(count, **successes):
        return {arm: {"count": count, "successes": hits} for arm, hits in successes.items()}

    with ai.open_stream(name, sqlite_server.storage) as stream:
        stages = ("new", "cancelled", "abandoned", "restarted", "retracted", "lopsided", "harmful")
        for stage in stages:
            stream.experiment(stage).start(["B"], planned_size=20_000, split="equal")
        stream.experiment("cancelled").cancel()
        for stage in ("abandoned", "restarted"):
            stream.experiment(stage).look(totals(3000, control=300, B=310))
        stream.experiment("abandoned").abandon()
        stream.experiment("restarted").restart()
        stream.experiment("retracted").look(totals(10_000, control=1000, B=1500))
        stream.experiment("retracted").retract("a bug")
        stream.experiment("lopsided").look(totals(3000, control=300) | totals(5000, B=500))
        stream.experiment("harmful").look(totals(10_000, control=1000, B=500))
        verdicts = {stage: stream.experiment(stage).verdict() for stage in stages}
        tests = [*stream.history()["id"], *stream.history(side=True)["id"]]
        assert ai.report(stream, rules=[]).summary.harms == 1
    for stage, verdict in verdicts.items():
        assert f"{verdict.verdict} · {verdict.status}" in part(
            remote, "experiment", experiment=stage
        )
        assert f"{stage} {verdict.verdict}" in part(remote, "listing")
    for test in tests:
        assert "recorded" in part(remote, "test", test=test)
    assert "0 wins" in part(remote, "overview")
    assert "It also found 1 harm." in part(remote, "overview")
    assert "Too few tests to learn from" in part(remote, "overview")


@pytest.mark.parametrize(
    ("rule", "said", "unsaid"),
    [
        ("paced", "The p-value that", "e-value"),
        ("alpha-spending", "Bonferroni", "earn"),
        ("e-lond", "e-value needed", "The p-value that"),
        ("batch-bh", "level of its batch", "The p-value that"),
    ],
)
def test_what_is_said_of_a_rule_is_true_of_it(sqlite_server, name, rule, said, unsaid):
    remote = Remote(sqlite_server, name, rule=rule)
    remote.send("tests", id="a", p_value=0.001)
    text = part(remote, "overview") + part(remote, "wealth") + part(remote, "test", test="a")
    assert said in text
    assert unsaid not in text


def test_the_chart_ends_at_the_streams_wealth(sqlite_server, name):
    remote = Remote(sqlite_server, name, rule="paced")
    for test in "abc":
        remote.send("start", id=test)
    remote.send("batch", tests=[{"id": n, "p_value": 0.6} for n in range(4000)])
    wealth = [remote.send("finish", id=test, p_value=1e-9) for test in "abc"][-1]["wealth"]
    html = remote.client.get("/dashboard/wealth", params={"stream": name}).text
    marks = re.findall(r'y="([\d.]+)%" dy="4"[^>]*>([\d.]+)<', html)
    (zero, _), (place, value) = (map(float, mark) for mark in (marks[0], marks[-1]))
    end = float(re.search(r'<circle[^>]*cy="([\d.]+)%', html)[1])
    assert value * (zero - end) / (zero - place) == pytest.approx(wealth, rel=0.01)
    assert f"{wealth:.3g} wealth" in part(remote, "wealth")


def test_running_tests_and_outcomes_are_paged(remote):
    remote.send("start-group", group="g", ids=[f"r{n}" for n in range(60)])
    remote.send("tests", id="found", p_value=1e-12)
    found, link = [], urlencode({"stream": remote.name, "list": "running"})
    while link:
        html = remote.client.get(f"/dashboard/listing?{link}").text
        found += re.findall(r">r(\d+)</a>", html)
        link = "".join(re.findall(r'id="next-page"[^?]*\?([^"]*)', html)).replace("&amp;", "&")
    assert found == list(map(str, range(60)))
    assert re.findall(r"found|r\d+", part(remote, "listing", outcome="discovery")) == ["found"]
    for wrong in ({"after": "x"}, {"since": "soon"}, {"outcome": "fine"}, {"until": "9999-12-31"}):
        answer = remote.client.get("/dashboard/listing", params={"stream": remote.name, **wrong})
        assert answer.status_code == 422


def test_an_appraisal_is_bounded_shared_and_follows_the_stream(monkeypatch):
    monkeypatch.setattr(appraisals, "LATEST", 100)
    monkeypatch.setattr(appraisals, "REST", 0)
    with ai.open_stream("s", "sqlite://", rule="lord++") as stream:
        stream.start_group("g", [f"g{n}" for n in range(300)])
        kept = appraisals.Appraisals()
        before = kept.of(stream)
        assert (len(before.table), kept.of(stream) is before) == (100, True)
        stream.test("last", 1e-12)
        assert kept.of(stream).rejected.sum() == 1


def test_pages_of_decisions_reach_past_any_number_of_starts(monkeypatch):
    monkeypatch.setattr("alphainvest.stream.history._MOST_STRETCHES", 2)
    with ai.open_stream("s", "sqlite://", rule="lord++") as stream:
        stream.test_many({"id": range(130), "p_value": [0.5] * 130, "lag": [1] * 130})
        stream.start_group("g", [f"g{n}" for n in range(450)])
        stream.abandon("g7")
        page, before = stream.latest(25, None)
        found = page["id"].tolist()
        assert found == ["g7"]
        while before:
            page, before = stream.latest(25, before)
            found += page["id"].tolist()
    assert found == ["g7", *map(str, reversed(range(130)))]

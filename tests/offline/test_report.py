import base64
import html
import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import alphainvest as ai
from alphainvest.inputs.table import check_tests
from alphainvest.offline.by import replay_by
from alphainvest.offline.programme import Programme
from alphainvest.offline.report.lessons import breakdown
from alphainvest.offline.report.lists import MOST_LISTED
from tests import browsers
from tests.shared import shared

QUICK = {"rule": "paced", "rules": []}
MARKUP = "<script>document.title='ran'</script>$\\x$ {{7*7}} 試\x07"


def words(report):
    body = re.sub(r"<(style|head)>.*?</\1>|<[^>]+>", " ", report.html, flags=re.S)
    return " ".join(html.unescape(body).split())


@pytest.fixture(scope="module")
def tests():
    drawn = Programme(tests=600, share=0.3, context=3).draw()
    return drawn.assign(
        id=[f"{MARKUP}{n}" for n in range(600)],
        started_at=pd.date_range("2024-01-01", periods=600),
        **{MARKUP: np.where(drawn.promise > 0.5, MARKUP, "plain")},
    ).drop(columns="truth")


@pytest.fixture(scope="module")
def report(tests):
    return ai.report(tests, alpha=0.1, context=[MARKUP], title=MARKUP)


def test_the_page_leads_with_the_answer(tests, report):
    found = ai.replay(tests, alpha=0.1, context=[MARKUP]).rejected
    wins = tests.p_value < 0.05
    lead = words(report).split("The discoveries")[0]
    assert "600 tests, started from 1 Jan 2024 to 22 Aug 2025" in lead
    assert f"{wins.sum()} tests looked like wins at p ≤ 0.05. {(wins & found).sum()} of" in lead
    assert f"{found.sum()} discoveries" in lead
    assert f"about {round(0.1 * found.sum())} of them may be false" in lead
    assert "this history may have fewer or more" in lead
    assert f"{(wins & ~found).sum()} wins do not hold up" in lead
    assert "(FDR) of at most 10%" in lead
    listed = words(report).split("The wins that")[1].split("P-values against")[0]
    assert set(map(int, re.findall("\x07(\\d+)", listed))) == set(np.flatnonzero(wins & ~found))


def test_the_comparison_is_that_of_compare(tests, report):
    table = ai.compare(tests, alpha=0.1, context=[MARKUP])
    pd.testing.assert_frame_equal(report.comparison.drop(index=7), table.drop(index=7))
    assert report.comparison.discoveries[7] == (tests.p_value < 0.05).sum()
    assert "cannot decide tests as they arrive" in words(report)
    assert re.search(r"addis \d+ FDR [^:]*unsafe for very small samples. alpha-", words(report))
    assert re.search(r"lond-dep \d+ FDR Holds even if tests depend", words(report))


def test_each_rule_gets_the_hints_that_its_assumption_calls_for():
    rules = {"convex": {"rule": "paced", "conservative_nulls": True}}
    rules |= {name: ai.rules.rule_class(name).example for name in ai.rules.names()}
    report = ai.report([0.5], rule="addis", rules=rules)
    rows = re.findall(r'<td class="note">(.*?)</td>', report.html, flags=re.S)
    for note, assumption in zip(rows, report.comparison.assumption, strict=True):
        assert ("unsafe" in note) == bool(re.search("conservative|convex", assumption))
        assert ("Holds even if" in note) == ("any dependence" in assumption)


def test_users_text_stays_text_in_the_page_its_charts_and_a_notebook(report):
    assert "<script" not in report.html
    assert f"When {MARKUP} is" in words(report)
    charts = re.findall(r'base64,([^"]+)', report.html)
    texts = ["".join(ElementTree.fromstring(base64.b64decode(svg)).itertext()) for svg in charts]
    assert MARKUP[:20] in texts[-1]
    assert html.unescape(re.search('srcdoc="([^"]*)"', report._repr_html_())[1]) == report.html


@pytest.fixture(scope="module")
def measured():
    """Simulated tests with effects, of which the first three have no result."""
    random = np.random.default_rng(0)
    shift = random.choice([0, 3.5, -3.5], 300, p=[0.6, 0.3, 0.1])
    z = shift + random.normal(size=300)
    return pd.DataFrame(
        {
            "id": [f"a_very_long_name_with_no_place_to_break_it_at_all_{n}x" for n in range(300)],
            "p_value": [np.nan] * 3 + list(2 * norm.sf(abs(z[3:]))),
            "status": ["running", "Abandoned", "invalid"] + ["finished"] * 297,
            "reason": [None, "a new design", "too few in b"] + [None] * 297,
            "group": [None] * 298 + ["pair"] * 2,
            "effect": z / 1000,
            "std_error": 0.001,
            "relative_effect": z / 100,
            "true_lift": shift / 100,
            "team": np.tile(["cart", "search"], 150),
            "started_at": pd.date_range("2024-01-01", periods=300),
        }
    )


@pytest.fixture(scope="module")
def saved(measured, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "page.html"
    return ai.report(measured, path, rule="paced", context=["team"]), path


@pytest.fixture(scope="module")
def browser(require):
    with browsers.chromium(require("chromium")) as launched:
        yield launched


def test_wins_are_told_from_harms_and_given_their_worth(measured, saved):
    report, text = saved[0], words(saved[0])
    found, gain = report.decisions.rejected, measured.effect > 0
    summary, total = report.summary, report.summary.worth.total
    assert (summary.worth.wins, summary.harms) == ((found & gain).sum(), (found & ~gain).sum())
    assert summary.wins == ((measured.p_value <= 0.05) & gain).sum()
    assert f"The rule confirms {summary.harms} harms" in text
    assert total.measured == pytest.approx(measured.relative_effect[found & gain].sum())
    assert total.expected == pytest.approx(measured.true_lift[found & gain].sum(), rel=0.1)
    assert total.low < total.expected < total.high < total.measured
    assert f"+{100 * total.expected:.0f}% expected from the wins" in text
    assert [each.label for each in summary.worth.groups] == ["cart", "search"]
    assert "2024 Q4" in text
    assert "Too few tests to learn from" in words(ai.report(measured[:20], **QUICK))


def test_every_test_is_listed_once_with_its_verdict(measured, saved):
    text = words(saved[0])
    verdicts = re.findall(r"_(\d+)x (win|harm|no discovery|does not hold up|\w+)", text)
    found, gain = saved[0].decisions.rejected, measured.effect > 0
    cases = [found & gain, found, gain & (measured.p_value <= 0.05)]
    expected = np.select(cases, ["win", "harm", "does not hold up"], "no discovery")
    expected[:3] = ["running", "abandoned", "invalid"]
    assert sorted((int(n), verdict) for n, verdict in verdicts) == list(enumerate(expected))
    assert "1 running, 1 abandoned, 1 invalid. Of all the tests, 2 were decided with" in text
    assert "_2x invalid 2024-01-03 too few in b" in text
    assert re.search(r"_299x [a-z ]+ pair", text)


def test_the_page_and_replay_count_the_usual_level_alike(cli):
    Path("t.csv").write_text("p_value\n0.05\n0.5\n0.04\n")
    assert "no correction: 2 at" in cli("replay", "t.csv", "--rule", "paced").stdout
    assert "Wins at p <= 0.05: 2," in cli("report", "t.csv", "--rule", "paced").stdout


def test_a_browser_draws_the_page_from_the_one_file(report, browser, tmp_path):
    report.save(path := tmp_path / "page.html")
    page, requests, messages = browser.new_page(viewport=browsers.PHONE), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: messages.append(message.text))
    page.goto(path.as_uri())
    assert page.title().startswith("<script>")
    shrunk = page.evaluate("[...document.images].map(i => i.width / i.naturalWidth)")
    assert [0.9 < scale < 1.2 for scale in shrunk] == [True] * 5
    assert browsers.faults_of_layout(page) == []
    assert ([url for url in requests if url[:5] != "data:"], messages) == ([path.as_uri()], [])


def test_it_fits_a_phone_and_prints_every_listed_win(saved, browser, require, tmp_path):
    report, path = saved
    page = browser.new_page(viewport=browsers.PHONE)
    page.goto(path.as_uri())
    assert browsers.faults_of_layout(page) == []
    page.pdf(path=tmp_path / "a4.pdf", format="A4")
    text = subprocess.check_output([require("pdftotext"), "-raw", tmp_path / "a4.pdf", "-"])
    printed = re.findall(r"_(\d+)x", "".join(text.decode().split()))
    tests = report.decisions
    wanted = tests.rejected | ((tests.p_value <= 0.05) & (tests.effect > 0)) | tests.p_value.isna()
    assert sorted(map(int, printed)) == list(tests.index[wanted])


def test_it_fits_a_phone_in_firefox(saved):
    with browsers.firefox() as tab:
        tab.goto(saved[1].as_uri())
        assert tab.evaluate("() => [...document.images].filter((i) => i.height > 200).length") == 4
        assert browsers.faults_of_layout(tab) == []


def test_a_stream_shows_its_stored_decisions_and_guarantee(tmp_path):
    with ai.open_stream("shop", tmp_path / "s.db", rule="paced", max_level=1e-4) as stream:
        assert "No test has a result yet" in words(ai.report(stream))
        stream.test("sure", 1e-9, context={"level": "high"})
        stream.test("near", 2e-4)
        stream.start("gone")
        stream.abandon("gone")
        stream.start("open")
        report = ai.report(stream, rules=["paced", "lord++"])
        with pytest.raises(ai.InputError, match="takes no other alpha"):
            ai.report(stream, alpha=0.2)
    assert report.comparison.rule.tolist() == ["paced", "lord++", "no correction", "offline BH"]
    assert report.comparison.discoveries.tolist() == [1, 2, 2, 2]
    assert (report.summary.tests, report.summary.unfinished) == (2, 2)
    assert "(mFDR) of at most 5%" in words(report)


def test_a_replay_is_shown_as_it_was_decided_but_never_in_part(tests):
    decided = ai.replay(tests, "paced", 0.2, max_level=1e-3)
    summary = ai.report(decided, rules=[]).summary
    assert (summary.alpha, summary.discoveries) == (0.2, decided.rejected.sum())
    with pytest.raises(ai.InputError, match="covers only the whole"):
        ai.report(decided[decided.promise > 0])
    with pytest.raises(ai.InputError, match="one stream"):
        ai.report(replay_by(tests, MARKUP, "paced"))


@pytest.mark.parametrize(
    ("source", "settings", "phrase"),
    [
        ([], {}, "No test has a result yet"),
        ([1.0], {}, "No test reached p ≤ 0.05"),
        ([0.0], {}, "It holds up"),
        ([0.01, 0.02], {}, "offline BH finds 2. If your programme has a planned length"),
        ([0.5], {}, "p ≤ 0.05. This history is short, so its levels are low"),
        ([0.04], {"rule": "e-lond"}, "p-value E-value needed 1 does not hold up 0.04 374"),
        ([0.5], {"rule": "cautious"}, "No context was given"),
        ([0.04], {"rule": "batch-bh"}, "p-value Level of its batch"),
        ([0.04], {"rule": "online-bh"}, "later tests can still turn it into a discovery"),
        ([0.04] * 60, {}, "Treat these results with care"),
        ([0.02, 0.5], {"usual": 0.01}, "No test reached p ≤ 0.01"),
        ([1e-9], {"rule": "alpha-spending"}, "≤ 5% chance of any false discovery"),
        ([1e-9], {"rule": "decay-lord"}, "gives no simple count"),
        ([1e-9, 1e-9], {"truth": [1, 0]}, "1 of them is false"),
        ({"e_value": [1e9, 0.0]}, {"rule": "e-lond"}, "shown at p = 1/e"),
        ({"p_value": [0.1, 0.2], "lag": [0, 1]}, {"rules": ["suplord"]}, "suplord – refused"),
    ],
)
def test_unusual_histories_are_put_in_fitting_words(source, settings, phrase):
    assert phrase in words(ai.report(source, **QUICK | settings))


def test_context_is_broken_down_by_range_and_label():
    records = [*({"x": float(n)} for n in range(1, 11)), {"x": "big"}, {}]
    level, everyone = np.arange(1, 13) / 100, np.ones(12, bool)
    tests = check_tests(pd.DataFrame(records).assign(p_value=0.5), ["x"])
    table = breakdown(tests, "x", level, level > 0.095, everyone)
    ranges = ["1 to 2", "3 to 4", "5 to 6", "7 to 8", "9 to 10"]
    assert table["When x is"] == [*ranges, "(missing)", "big"]
    assert table["Typical level"][4:] == ["0.095", "0.12", "0.11"]
    assert table["Became discoveries"][3:6] == ["0.0%", "50.0%", "100.0%"]


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([True, False], ["false", "true"]),
        (pd.to_datetime(["2022-01-01", "2022-03-05"]), ["2022-01-01", "2022-03-05"]),
        ([1640995200.0, 1646438400.0], ["2022-01-01", "2022-03-05"]),
        ([2022, 2023], ["2022", "2023"]),
    ],
)
def test_context_reads_as_it_was_given(values, labels):
    tests, both = check_tests({"p_value": [0.5, 0.5], "x": values}, ["x"]), np.ones(2, bool)
    assert breakdown(tests, "x", np.ones(2), both, both)["When x is"] == labels


def test_a_long_history_gives_a_small_page():
    report = ai.report(Programme(tests=300_000, share=0.3).draw(), rule="saffron", rules=[])
    assert len(report.html.encode()) < 3_000_000
    assert f"The other {report.summary.wins_lost - MOST_LISTED:,} are left out" in words(report)
    assert "Each list stops at 3,000 tests" in words(report).split("looked like")[0]


def test_a_page_is_saved_only_as_a_page(tmp_path):
    (data := tmp_path / "tests.csv").write_text("precious")
    with pytest.raises(ai.InputError, match=r"must end with \.html"):
        ai.report([0.5], data, **QUICK)
    first = ai.report([0.5], tmp_path / "a.html", **QUICK)
    assert (tmp_path / "a.html").read_text("utf-8") == first.html == ai.report([0.5], **QUICK).html
    assert data.read_text() == "precious"


@pytest.mark.parametrize(
    ("name", "findings"),
    [
        ("ab/upworthy_tests", ["dense"]),
        ("streams/airway", ["coarse"]),
        ("streams/pasilla", ["hump"]),
        ("streams/estrogen", []),
        ("streams/fmri_auditory", ["leaning"]),
        ("streams/gtex_adipose_subcutaneous", []),
    ],
)
def test_real_histories_report(name, findings):
    report = ai.report(ai.tables.read_tests(shared(f"data/{name}.csv.gz")), **QUICK)
    assert [finding.name for finding in report.summary.findings] == findings

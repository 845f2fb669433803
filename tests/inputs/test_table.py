"""A frame gets the roles, groups and checks that a file gets."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, reject
from hypothesis import strategies as st

import alphainvest as ai
from alphainvest.inputs.arrange import Reading
from alphainvest.inputs.table import check_tests


def metrics(experiments=30, count=4):
    rows = [(f"e{e}", f"m{m}") for m in range(count) for e in range(experiments)]
    tests = pd.DataFrame(rows, columns=["experiment", "metric"])
    return tests.assign(p_value=np.random.default_rng(0).random(len(tests)) ** 6)


@pytest.mark.parametrize("heading", ["experiment", "Experiment ID", "test_name"])
def test_the_rows_of_one_experiment_are_a_group_wherever_they_stand(heading):
    scattered = metrics()
    gathered = scattered.iloc[np.argsort(np.arange(120) % 30, kind="stable")]
    told = ai.replay(gathered.rename(columns={"experiment": "group"}), "saffron").sort_index()
    tests = scattered.rename(columns={"experiment": heading})
    for source in (tests, ai.tables.read_tests(tests, id=[heading, "metric"])):
        found = ai.replay(source, "saffron")
        assert found.level.tolist() == told.level.tolist()
        assert found.attrs["guarantee"] == told.attrs["guarantee"]
    alone = ai.replay(ai.tables.read_tests(tests, ignore=heading), "saffron")
    assert alone.level.tolist() == ai.replay(tests.p_value, "saffron").level.tolist()


def test_a_test_that_is_there_twice_is_no_group():
    with pytest.raises(ai.InputError, match="id 'e0' is also on row 1"):
        check_tests(pd.concat([metrics(), metrics().head(1)]))


def test_a_result_has_the_frames_own_columns():
    tests = pd.DataFrame({"P": ["0,5", "1e-9"], "Date": ["31.01.2024", "15.01.2024"]}, ["x", "y"])
    decided = ai.replay(tests, "lord++")
    pd.testing.assert_frame_equal(decided[["P", "Date"]], tests)
    assert decided.p_value.tolist() == [0.5, 1e-9]
    assert decided.level.tolist() == ai.replay([1e-9, 0.5], "lord++").level.tolist()[::-1]


def test_a_column_that_only_sounds_like_a_time_can_be_set_aside():
    with pytest.raises(ai.InputError, match=r"date is 'Monday'.*ignore=\['date'\]"):
        ai.replay({"p_value": [0.5], "date": ["Monday"]}, "paced")


def test_a_column_that_is_set_aside_stays_so_and_can_be_context():
    tests = pd.DataFrame({"p": [0.1, 0.2], "date": pd.to_datetime(["2024-02-01", "2024-01-01"])})
    table = check_tests(ai.tables.read_tests(tests, ignore="date", context="date"), ["date"])
    assert table.order.rows == slice(None)
    assert table.records()[1] == {"date": 1704067200.0}


@pytest.mark.parametrize("ids", [["a", "a "], ["caf\u00e9", "cafe\u0301"], [7, "7"], [7, 7]])
def test_two_spellings_are_one_id(ids):
    with pytest.raises(ai.InputError, match=r"row 2: id .* is also on row 1"):
        ai.replay({"id": ids, "p_value": [0.1, 0.2]}, "paced")


@pytest.mark.parametrize("logs", [[0.117, 8.705], [-0.117, -8.705]])
def test_logarithms_of_p_values_are_read_under_either_sign(logs):
    assert check_tests({"LOG10P": logs}).p_value == pytest.approx([0.7638358, 1.9724227e-9])


def test_rows_with_no_p_value_can_be_left_untested(cli, save):
    path = save('"","pvalue"\n"g1",0.31\n"g2",NA\n"g3",1e-08\n"g4",NA\n"g5",0.77\n')
    assert "row 3: pvalue is missing, here and in 1 more" in (error := cli("replay", path).stderr)
    assert "--skip-missing" in error
    printed = cli("replay", path, "--skip-missing", "--rule", "paced").stdout
    assert "3 tests, 1 discovery" in printed
    assert "no p-value: 2" in printed
    assert ai.tables.read_tests(path, skip_missing=True).id.tolist() == ["g1", "g3", "g5"]


@pytest.mark.parametrize("call", [ai.replay, ai.compare])
def test_a_misspelt_keyword_is_named(call):
    with pytest.raises(ai.InputError, match="'contxt'; did you mean 'context'"):
        call([0.5], contxt=["a"])


HEADINGS = ["Test ID", "experiment", "metric", "Date", "end_date", "Group", "se", "status", "note"]


@given(st.sets(st.sampled_from(HEADINGS), min_size=1), st.data())
def test_reading_a_table_first_changes_no_decision(headings, data):
    random = np.random.default_rng(data.draw(st.integers(0, 9)))
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 4, 8), "D")
    cells = {"Test ID": list("abcdefgh"), "Date": days, "end_date": days + pd.Timedelta(days=9)}
    cells |= {"experiment": list("xyxyzzxy"), "metric": list("mmnnmnoo"), "Group": list("aabbccdd")}
    tests = pd.DataFrame({name: cells.get(name, 1.0) for name in sorted(headings)}, range(8))
    tests["P"] = random.random(8) ** 9
    some = st.lists(st.sampled_from(sorted(headings)), max_size=2, unique=True)
    ignore, context = data.draw(some), data.draw(some)
    try:
        direct = check_tests(tests, context, reading=Reading(ignore=ignore))
        expected = ai.replay(direct, "saffron")
    except ai.InputError:
        reject()
    read = ai.tables.read_tests(tests, ignore=ignore, context=context)
    assert ai.replay(read, "saffron", context=context).level.tolist() == expected.level.tolist()
    assert check_tests(read, context).records() == direct.records()

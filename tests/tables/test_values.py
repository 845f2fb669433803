import io

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alphainvest import InputError
from alphainvest.tables import numbers_or_labels, parse_numbers, parse_times, read_table


@given(st.lists(st.floats(0, 1), min_size=1, max_size=20), st.sampled_from(".,"))
def test_floats_are_read_to_the_last_bit(values, mark):
    text = "id;p\n" + "".join(f"a;{value!r}\n".replace(".", mark) for value in values)
    assert read_table(io.BytesIO(text.encode()))["p"].tolist() == values


@given(st.lists(st.text("0123456789.,%e-+ $'€", max_size=7), min_size=1, max_size=3))
def test_any_text_is_numbers_or_a_message(cells):
    try:
        numbers = parse_numbers(pd.Series(cells))
    except InputError as error:
        numbers = str(error)
    assert len(numbers) == len(cells) or numbers.startswith("row ")


@pytest.mark.parametrize(
    ("text", "number"),
    [("−1.5", -1.5), ("１２", 12), ("$1,234.50", 1234.5), ("1.234,5 €", 1234.5), ("1'000", 1000)],
)
def test_numbers_as_people_type_them(text, number):
    assert parse_numbers(pd.Series([text])).tolist() == [number]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["0.2", "<0.001"], "row 2: p is '<0.001', which is a bound"),
        (["0.2", "0.3", "0,4"], "row 3: p is '0,4', but the column's decimal mark"),
        (["1.234"], "1.234 with a decimal point and 1234 with a decimal comma.*decimal="),
        (["1", "0x1F"], "row 2: p is '0x1F', which is not a number"),
    ],
)
def test_a_doubtful_number_is_named(cells, message):
    with pytest.raises(InputError, match=message):
        parse_numbers(pd.Series(cells, name="p"))


def test_the_decimal_mark_can_be_given(save):
    path = save("id;n\na;1.234\n")
    assert read_table(path)["n"].tolist() == ["1.234"]
    assert read_table(path, decimal="comma")["n"].tolist() == [1234]
    assert read_table(path, decimal="point")["n"].tolist() == [1.234]


def test_one_bad_cell_does_not_turn_numbers_into_labels():
    with pytest.raises(InputError, match=r"row 10: n is 'about 5'.*text_columns="):
        numbers_or_labels(pd.Series([*"123456789", "about 5"], name="n"))
    for labels in (["1", "a", "b"], ["01234", "12345"]):
        assert numbers_or_labels(pd.Series(labels)).tolist() == labels


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((text, "2024-01-31") for text in ("31/01/2024", "1/31/24", "31.01.2024", "2024/01/31")),
        *((text, "2024-01-31") for text in ("31 Jan 2024", "January 31, 2024", "31-Jan-24")),
        ("1/31/2024 1:30 PM", "2024-01-31 13:30"),
        ("2024-01-31T09:30:00+02:00", "2024-01-31 07:30"),
        ("2024-01-31 09:30:00.25 UTC", "2024-01-31 09:30:00.25"),
    ],
)
def test_dates_in_any_spelling(text, expected):
    times = parse_times(pd.Series([text, None]))
    assert times.iloc[0] == pd.Timestamp(expected, tz="UTC")
    assert pd.isna(times.iloc[1])


@given(st.lists(st.dates(pd.Timestamp(1970, 1, 1).date(), pd.Timestamp(2060, 1, 1).date())))
def test_day_and_month_are_never_swapped(days):
    for spelling, day_first in (("%d/%m/%Y", True), ("%m/%d/%y", False)):
        texts = pd.Series([day.strftime(spelling) for day in days], dtype="str")
        assert [time.date() for time in parse_times(texts, day_first)] == days


@pytest.mark.parametrize(
    ("cells", "day_first", "message"),
    [
        (["01/01/2024", "01/02/2024"], None, "row 2: at is '01/02/2024'.*day_first="),
        (["13/01/2024", "01/13/2024"], None, "row 1.*day first.*row 2.*month first"),
        (["13/01/2024"], False, "row 1: at is '13/01/2024', which is not a date"),
        (["2024-01-01", "2024-02-30"], None, "row 2.*not a date"),
        (["2024-01-01", "March 3"], None, "row 2.*not a date"),
        (["2024-01-01", "today"], None, "row 2.*not a date"),
    ],
)
def test_a_doubtful_date_is_named(cells, day_first, message):
    with pytest.raises(InputError, match=message):
        parse_times(pd.Series(cells, name="at"), day_first)

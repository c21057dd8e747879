"""Numbers and dates are read as they are meant, or refused: never guessed."""

from zoneinfo import ZoneInfo

import pytest

from memwarden.cli.transfer.rows import RefusedRow

BERLIN = {"zone": ZoneInfo("Europe/Berlin")}


@pytest.fixture
def cell(read):
    def cell(text, kind, separator=",", **options):
        data = f'content{separator}x\nhi{separator}"{text}"\n'
        [row] = read(data, types={"x": kind} if kind else {}, **options)
        return row if isinstance(row, RefusedRow) else row.fields["x"]

    return cell


@pytest.mark.parametrize(
    ("text", "kind", "options", "value"),
    [
        ("1.234", "float", {}, 1.234),
        ("0,125", "float", {}, 0.125),
        ("1.234,5", "float", {}, 1234.5),
        ("1,234,567", "int", {}, 1234567),
        ("1\u202f234,5", "float", {}, 1234.5),
        ("1'234.5", "float", {}, 1234.5),
        ("\u22122,5", "float", {}, -2.5),
        ("(20.25)", "float", {}, -20.25),
        ("1E-05", "float", {}, 0.00001),
        ("3.0", "int", {}, 3),
        ("1,234", "float", {"decimal": ","}, 1.234),
        ("1.234", "float", {"decimal": ","}, 1234),
        ("1,234", "float", {"decimal": "."}, 1234),
        ("YES", "bool", {}, True),
        ("007", "string", {}, "007"),
        ("12", "text", {}, "12"),
        ("[1]", "list", {}, [1]),
        ("2030-02-03T17:45:00+05:30", "timestamp", {}, "2030-02-03T17:45:00+05:30"),
        ("2030-02-03 17:45:00.5-0500", "timestamp", {}, "2030-02-03T17:45:00.500000-05:00"),
        ("Sun, 3 Feb 2030 17:45 GMT", "timestamp", {}, "2030-02-03T17:45:00Z"),
        ("February 3rd, 2030", "timestamp", {}, "2030-02-03T00:00:00Z"),
        ("13.02.2030 17:45", "timestamp", BERLIN, "2030-02-13T17:45:00+01:00"),
        ("2/13/2030 12:05 AM UTC", "timestamp", {}, "2030-02-13T00:05:00Z"),
        ("03/02/2030", "timestamp", {"date_order": "dmy"}, "2030-02-03T00:00:00Z"),
        ("03/02/2030", "timestamp", {"date_order": "mdy"}, "2030-03-02T00:00:00Z"),
        ("1896371100", "timestamp", {}, "2030-02-03T17:45:00Z"),
        ("1896371100000", "timestamp", {}, "2030-02-03T17:45:00Z"),
        ("-12", None, {}, -12),
        ("20.25-", None, {}, -20.25),
        ("0,5", None, {"separator": ";"}, 0.5),
        ("FALSE", None, {}, False),
        ("14-Mar-2026", None, {}, "2026-03-14"),
        ("[draft] plan", None, {}, "[draft] plan"),
        *(
            (text, None, {}, text)
            for text in ("02134", "+4930123", "4155550164", "10.100.200.250", "2026.1.3", "12e4")
        ),
    ],
)
def test_a_cell_is_read_as_it_is_meant(cell, text, kind, options, value):
    got = cell(text, kind, **options)
    assert (got, type(got)) == (value, type(value))


@pytest.mark.parametrize(
    ("text", "kind", "options", "reason"),
    [
        ("1,234", "float", {}, "--decimal"),
        ("1.234", "float", {"separator": ";"}, "--decimal"),
        ("1,234", None, {"separator": ";"}, "--decimal"),
        ("1,2", None, {}, "a number or a list"),
        ("0.5", "float", {"decimal": ","}, "with ',' before decimals"),
        ("NaN", "float", {}, "must be a number"),
        ("12,34,5", "float", {}, "must be a number"),
        ("maybe", "bool", {}, "true or false"),
        ("03/02/2030", "timestamp", {}, "--date-order"),
        ("03.02.2030", None, {}, "--date-order"),
        ("13/02/2030", "timestamp", {"date_order": "mdy"}, "doesn't exist"),
        ("03/02/30", "timestamp", {}, "four-digit year"),
        ("46095", "timestamp", {}, "must be a date"),
        ("2030-02-03 17:45", "timestamp", {}, "--timezone"),
        ("2030-10-27 02:30", "timestamp", BERLIN, "change of the clocks"),
    ],
)
def test_a_doubtful_cell_is_refused_with_the_fix(cell, text, kind, options, reason):
    refused = cell(text, kind, **options)
    assert refused.line == 2
    assert refused.reason.startswith("field x ")
    assert reason in refused.reason
    assert text not in refused.reason


def test_json_text_stays_text_unless_another_type_is_declared(read):
    [row] = read('{"content": "a", "fields": {"n": "1,5", "m": "1,5"}}', types={"n": "float"})
    assert row.fields == {"n": 1.5, "m": "1,5"}

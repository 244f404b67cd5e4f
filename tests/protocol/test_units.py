import decimal
from datetime import timedelta

import pytest

from shunter_protocol import units
from shunter_protocol.errors import InvalidInput

BYTES, MILLI, DURATION = units.parse_bytes, units.parse_milli, units.parse_duration_ms


@pytest.mark.parametrize(
    ("parse", "given", "expected"),
    [
        (BYTES, "4Gi", 4 * 1024**3),
        (BYTES, "4GiB", 4 * 1024**3),
        (BYTES, " 4 GB ", 4 * 10**9),
        (BYTES, "1.5ki", 1536),
        (BYTES, "12e6", 12_000_000),
        (BYTES, 1e9, 10**9),
        (MILLI, "500m", 500),
        (MILLI, 0.1 + 0.2, 300),
        (MILLI, "1e-10", 1),
        (DURATION, "1h 30min", 5_400_000),
        (DURATION, "250ms", 250),
        (DURATION, 0.0001, 1),
        (DURATION, timedelta(days=1), 86_400_000),
    ],
)
def test_amounts_are_read_as_people_write_them(parse, given, expected):
    assert parse("x", given) == expected


@pytest.mark.parametrize("parse", [BYTES, MILLI, DURATION, units.parse_count])
@pytest.mark.parametrize(
    "given",
    ["", "-1", "1,5", "1 2", "1e99", 1e30, "1x", True, None, [1], float("nan"), float("inf")],
)
def test_what_is_no_amount_is_refused_by_name(parse, given):
    with pytest.raises(InvalidInput, match=r"^x=.* is (not valid: write|too large)"):
        parse("x", given)


@pytest.mark.parametrize("given", ["1M", "1mo", "1h30", "1.5.5s", "s1s", "1m5ss"])
def test_a_duration_that_could_be_misread_is_refused(given):
    with pytest.raises(InvalidInput):
        DURATION("x", given)


@pytest.mark.parametrize("amount", [0, 1, 999, 1000, 1024, 61_000, 86_400_000, 3 * 1024**3 + 1])
def test_canonical_text_reads_back_exactly(amount):
    assert BYTES("x", units.format_bytes(amount)) == amount
    assert MILLI("x", units.format_milli(amount)) == amount
    assert DURATION("x", units.format_duration(amount)) == amount


def test_the_callers_decimal_precision_does_not_matter():
    with decimal.localcontext(prec=2):
        assert BYTES("x", "1.5Gi") == 3 * 2**29

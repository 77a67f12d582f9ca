import pytest

from mctg.data.personal import identifiers, masked


@pytest.mark.parametrize(
    "detail",
    [
        "o'neil.k+shop@mail.example.co.uk",
        "jörg@bücher.de",
        "07700 900461",
        "+44 (0)20 7946 0958",
        "(415) 867-5309",
        "415.867.5309",
        "030 / 1234567",
        "06 12 34 56 78",
        "0812-3456-7890",
        "867-5309",
        "٠٥٠١٢٣٤٥٦٧",
        "4111 1111 1111 1111",
        "4111-1111-1111-1111",
        "378282246310005",
        "DE89 3704 0044 0532 0130 00",
    ],
)
@pytest.mark.parametrize("frame", ["Reach me on {}, please.", "{}", "Tel:{}", "a,{},b", "电话{}。"])
def test_an_identifier_is_found_and_replaced_by_an_invented_one(detail, frame):
    text = frame.format(detail)
    [found], [invented] = identifiers(text), identifiers(masked(text))
    assert [found] == list(identifiers(detail))
    assert invented != found and detail not in masked(text)


@pytest.mark.parametrize(
    "text",
    [
        "Booked for 2024-03-15 at 10:30, or 15.03.2024 14:00.",
        "It cost $1,250,000.50, or 1.200.000 euros, in 2019-2020.",
        "Room 12, floor 3, flight 4521 at 7 pm. Ask @support.",
    ],
)
def test_dates_sums_and_short_numbers_stay(text):
    assert masked(text) == text


def test_a_number_is_known_however_it_is_written_and_its_mask_tells_nothing_of_it():
    assert [*identifiers("+44 7700 900461")] == [*identifiers("07700-900-461")]
    assert masked("Call 07700 900461.") == masked("Call 01632 960123.")

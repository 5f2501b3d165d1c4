"""The page of operators says what the code and the node tests do."""

from operators_page import COMMAND, PAGE, page


def test_the_page_is_up_to_date():
    assert PAGE.read_text(encoding="utf-8") == page(), f"docs/operators.md is stale; run `{COMMAND}`"

"""Python warns of dashes in a class that it may one day take for set operations. PCRE has none."""

import pytest

from roost.formats import classad


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("pattern", "members"),
    [
        ("[+--]", "+,-"),
        ("[--.]", "-."),
        ("[^--.]", "+,ab&"),
        ("[a-b--.]", "-.ab"),
        ("[a-]", "-a"),
        ("[&&a]", "a&"),
        ("[[:alpha:]-]", "-ab"),
    ],
)
def test_a_class_has_its_members_and_gives_no_warning(pattern, members):
    found = (each for each in "+,-.ab&" if classad.parse(f'regexp("{pattern}", "{each}")').evaluate() is True)
    assert "".join(found) == members

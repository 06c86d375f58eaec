import pytest

from toolspan.tools.docstring import split_docstring

CASES = {
    "google": (
        """Book.

        Args:
            day (str): The day: any.
                Note: in full.

                Or a date.
            seats: How many.

        Returns:
            A code.
        """,
        "Book.\n\nReturns:\n    A code.",
        {"day": "The day: any.\nNote: in full.\n\nOr a date.", "seats": "How many."},
    ),
    "numpy": (
        """Book.

        Parameters
        ----------
        day : str
            The day.
        seats
            How many.

        Returns
        -------
        day : str
            The same day.
        """,
        "Book.\n\nReturns\n-------\nday : str\n    The same day.",
        {"day": "The day.", "seats": "How many."},
    ),
    "sphinx": (
        """Book.

        :param str day: The day,
            in full.
        :type day: str
        :returns: A code.
        """,
        "Book.\n\n:returns: A code.",
        {"day": "The day,\nin full."},
    ),
    "stale entry": (
        "Book.\n\nArgs:\n    day: The day.\n    gone: No longer.",
        "Book.\n\nArgs:\n    gone: No longer.",
        {"day": "The day."},
    ),
    "flush left": (
        "Book.\nArgs:\nday: The day.\nAsk first.",
        "Book.\nAsk first.",
        {"day": "The day."},
    ),
    "a name outside the section": (
        "Book.\n\nExample:\n    day: Monday",
        "Book.\n\nExample:\n    day: Monday",
        {},
    ),
    "none": (None, "", {}),
}


@pytest.mark.parametrize("case", CASES)
def test_split(case):
    doc, description, entries = CASES[case]
    assert split_docstring(doc, {"day", "seats"}) == (description, entries)

"""Checking that a mistake raises the right error, with a message that helps."""

from contextlib import contextmanager

import pytest

import pympsnn as mps


@contextmanager
def refused(kind, *words):
    """Expects an MPSError that is also a `kind`. Its message must have all the words, and advice after a semicolon."""
    with pytest.raises(mps.MPSError) as caught:
        yield
    error, message = caught.type, str(caught.value)
    del caught  # its traceback would keep the test's objects alive
    assert issubclass(error, kind), (error, message)
    assert [word for word in words if word not in message] == [], message
    assert "; " in message, message

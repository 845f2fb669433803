"""Gives the examples in `Stream`'s docstrings the stream that its first example makes."""

import doctest

import pytest


@pytest.fixture(autouse=True)
def _example_stream(request):
    name = request.node.name
    if isinstance(request.node, pytest.DoctestItem) and ".Stream" in name:
        from alphainvest import Stream

        for example in doctest.DocTestParser().get_examples(Stream.__doc__):
            exec(example.source, request.getfixturevalue("doctest_namespace"))

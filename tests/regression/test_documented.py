"""Every public call of the sources of p-values documents each parameter and has an example."""

import dataclasses
import inspect
import re

import pytest

import alphainvest as ai


def public_calls():
    for module in (ai.regression, ai.selection, ai.screening):
        for name in module.__all__:
            thing = getattr(module, name)
            if callable(thing) and not dataclasses.is_dataclass(thing):
                yield thing
            if inspect.isclass(thing):
                for name, member in vars(thing).items():
                    if inspect.isfunction(member) and not name.startswith("_"):
                        yield member


@pytest.mark.parametrize("call", dict.fromkeys(public_calls()), ids=lambda call: call.__qualname__)
def test_a_public_call_documents_its_parameters_and_has_an_example(call):
    text = inspect.getdoc(call)
    names = [name for name in inspect.signature(call).parameters if name != "self"]
    assert [name for name in names if not re.search(rf"^ +{name}: ", text, re.M)] == []
    assert ">>>" in text

"""docs/api.md keeps up with the code."""

import dataclasses
import inspect
import re

import pytest

import gridbatch
from tests.docs.pages import ROOT, prose

SPANS = re.findall(r"`([^`\n]+)`", prose(ROOT / "docs/api.md"))
WORDS = {word for span in SPANS for word in re.findall(r"\w+", span)}
HANDLES = [
    getattr(interface, name)
    for interface in (gridbatch, gridbatch.sync)
    for name in ("Grid", "Table", "Job", "Writer")
]


def public_members(kind):
    if dataclasses.is_dataclass(kind):
        properties = [name for name, value in vars(kind).items() if isinstance(value, property)]
        return [*properties, *(field.name for field in dataclasses.fields(kind))]
    return [name for name in dir(kind) if not name.startswith("_")]


def call_of(name, function):
    """The signature as the page writes it: without `self` and without types."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
    ]
    is_method = name not in gridbatch.__all__
    return f"{name}{inspect.Signature(parameters[is_method:])}".replace("'", '"')


def test_every_public_name_is_there():
    assert set(gridbatch.__all__) - WORDS == set()


@pytest.mark.parametrize("kind", [*HANDLES, gridbatch.JobReport, gridbatch.TableDescription])
def test_every_member_is_there(kind):
    assert set(public_members(kind)) - WORDS == set()


def test_every_signature_is_as_in_the_code():
    functions = [
        (name, getattr(gridbatch, name)) for name in ("connect", "LocalCluster", "RayCluster")
    ]
    functions.append(("add_worker", gridbatch.LocalCluster.add_worker))
    functions += [(name, getattr(kind, name)) for kind in HANDLES for name in public_members(kind)]
    calls = {call_of(name, function) for name, function in functions if callable(function)}
    assert calls - set(SPANS) == set()

"""help() and inspect.signature() show real parameter names for everything that is public."""

import importlib
import inspect
import pydoc
import typing

import pytest

import pympsnn as mps

MODULES = ["", ".capi", ".checkpoint", ".debug", ".layers", ".models", ".profiling", ".pytorch"]
# The names of these keywords, or the number of these arguments, depend on the object or on the caller's data.
OPEN_ENDED = {"Layer.assign", "Encodes.run"}


def public_functions():
    """Every public function, method and constructor that is written in Python, by its qualified name."""
    found = {}
    for module in (importlib.import_module(f"pympsnn{suffix}") for suffix in MODULES):
        for value in (getattr(module, name) for name in module.__all__):
            names = [name for name in dir(value) if name[0] != "_" or name == "__init__"]
            for member in [getattr(value, name, None) for name in names] if inspect.isclass(value) else [value]:
                function = getattr(member, "__func__", member)
                if inspect.isfunction(function) and function.__module__.startswith("pympsnn."):
                    found[function.__qualname__] = function
    return found


def test_no_signature_hides_its_parameters():
    functions = public_functions()
    assert {"MPSNNOptimizerAdam.encode", "MPSCNNKernel.encode_batch", "MPSImage.__init__"} < set(functions)
    hidden = {
        name
        for name, function in functions.items()
        for parameter in inspect.signature(function).parameters.values()
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }
    assert hidden - OPEN_ENDED == set()


def test_every_overload_is_in_the_signature_and_the_docstring():
    overloaded = {name: function for name, function in public_functions().items() if typing.get_overloads(function)}
    assert "MPSCNNKernel.encode" in overloaded
    for name, function in overloaded.items():
        overloads = typing.get_overloads(function)
        listings = function.__doc__.split("Overloads:")[1].split(f"{function.__name__}(")[1:]
        for overload, listing in zip(overloads, listings, strict=True):
            parameters = set(inspect.signature(overload).parameters)
            assert parameters <= set(inspect.signature(function).parameters), name
            assert all(f"{parameter}:" in listing for parameter in parameters - {"self"}), name


def test_the_positional_parameters_are_those_of_one_overload():
    def positional(function):
        parameters = inspect.signature(function).parameters.values()
        return [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]

    for name, function in public_functions().items():
        assert positional(function) in map(positional, typing.get_overloads(function) or [function]), name


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        (mps.MPSNNOptimizerAdam.encode, "encode(self, command_buffer, input_gradient_vector=..., input_values_vector"),
        (mps.MPSCNNConvolution.encode, "encode(command_buffer: MTLCommandBuffer, source_image: MPSImage) -> MPSImage"),
        (mps.MPSImage, "__init__(device: MTLDevice, image_descriptor: MPSImageDescriptor) -> None"),
    ],
)
def test_help_shows_the_parameters(target, expected):
    assert expected in pydoc.render_doc(target, renderer=pydoc.plaintext)


def test_an_encode_is_not_wrapped():
    """A wrapper would add a Python call to every encode."""
    assert mps.MPSCNNKernel.encode.__code__.co_name == mps.MPSNNOptimizerAdam.encode.__code__.co_name == "encode"

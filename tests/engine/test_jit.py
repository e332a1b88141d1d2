"""Record types match their dtypes, structs reach compiled code, and the cache sees every kernel."""

import inspect
import pkgutil
import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import numba
import numpy as np
import pytest

import slatestream.engine.recommender
from slatestream.jit import Array, Float32, Matrix, Record, Ref, Struct, compiler, get_dtype
from slatestream.jit.records import get_field_annotations

KINDS = {float: "f", int: "iu", bool: "b"}


class Point(Record):
    weight: Float32
    counts: Annotated[Array[int], 2]


class Inner(Struct):
    total: float


class Outer(Struct):
    count: int
    own_point: Point
    shared_point: Ref[Point]
    points: Array[Point]
    grid: Matrix[Float32]
    inner: Inner


def list_record_types(base=Record):
    return [each for child in base.__subclasses__() for each in (child, *list_record_types(child))]


def list_kernels():
    for package in (import_module(f"slatestream.{n}") for n in ("state", "models", "reference")):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            import_module(module.name)
    modules = [module for name, module in sys.modules.items() if name.startswith("slatestream.")]
    values = (value for module in modules for value in vars(module).values())
    return {value.py_func for value in values if isinstance(value, compiler._Dispatcher)}


def assert_describes(annotation, dtype):
    """Check that what mypy sees of a field is what NumPy stores."""
    annotation = get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation
    if get_origin(annotation) in (Array, Matrix):
        assert dtype.ndim == (1 if get_origin(annotation) is Array else 2)
        assert_describes(get_args(annotation)[0], dtype.base)
    elif annotation in KINDS:
        assert dtype.kind in KINDS[annotation]
    else:
        fields = get_field_annotations(annotation)
        assert list(fields) == list(dtype.names)
        for name, field in fields.items():
            assert_describes(field, dtype[name])


def test_every_record_type_describes_its_dtype():
    record_types = list_record_types()
    assert len(record_types) > 35 and slatestream.engine.recommender
    for record_type in record_types:
        assert_describes(record_type, get_dtype(record_type))


def test_no_kernel_takes_or_returns_an_untyped_value():
    for function in list_kernels():
        annotations = inspect.get_annotations(function)
        assert annotations.keys() == {*inspect.signature(function).parameters, "return"}
        assert Any not in annotations.values(), function


def test_the_cache_key_covers_the_source_of_every_kernel():
    sources = {Path(inspect.getfile(function)) for function in list_kernels()}
    assert len(sources) > 30 and sources <= set(compiler.list_kernel_sources())


def test_a_kernel_reads_and_writes_each_kind_of_struct_field():
    @numba.njit
    def update(outer):
        outer.count += len(outer.points)
        outer.own_point.counts[1] = 5
        outer.shared_point.weight = outer.points[2].weight
        outer.inner.total = outer.grid[1, 2] + outer.grid[0].sum()

    points, shared = np.zeros(3, get_dtype(Point)), np.zeros(1, get_dtype(Point))
    points["weight"], grid = [1, 2, 3], np.arange(6, dtype=np.float32).reshape(2, 3)
    outer = Outer(shared_point=shared, points=points, grid=grid, inner=Inner())
    outer.count = 4
    update(outer)
    assert (outer.count, outer.own_point["counts"].tolist()) == (7, [0, 5])
    assert (shared["weight"][0], outer.inner.total) == (3, 8)
    with pytest.raises(TypeError, match=r"Outer\.grid must have the type"):
        Outer(shared_point=shared, points=points, grid=grid.astype(float), inner=Inner())

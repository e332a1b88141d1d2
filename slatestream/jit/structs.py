"""Groups of arrays and values that a kernel takes through one pointer.

A tuple of as many arrays would be copied at every call, and would take far longer to compile.

    class Scan(Struct):
        count: int               # stored in the struct, and starts at zero; so is any `Record`
        scores: Array[Float32]   # an array of any length, passed to the constructor
        totals: Ref[Totals]      # the first record of an array, passed likewise
        index: ItemIndex         # another struct, passed likewise
"""

from typing import Annotated, Any, ClassVar, TypeVar, get_args, get_origin

import numba
import numpy as np
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import (
    NativeValue,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    unbox,
)

from slatestream.jit.records import Array, Matrix, get_dtype, get_field_annotations

_T = TypeVar("_T")
_REFERENCE = "reference"
Ref = Annotated[_T, _REFERENCE]

_DESCRIPTOR = np.dtype((np.intp, 3))  # an address, and the first and last dimensions


class _StructType(numba.types.Type):
    """`header` is the record that the pointer leads to. It holds a descriptor for each link."""

    def __init__(self, name: str, header: Any, links: dict[str, Any]) -> None:
        self.header, self.links = header, links
        super().__init__(name)


class Struct:
    """Base of every struct type. Its fields are attributes, in Python and in compiled code."""

    _numba_type_: ClassVar[_StructType]
    _header_dtype: ClassVar[np.dtype[np.void]]
    _array_formats: ClassVar[dict[str, tuple[np.dtype[Any], int]]]
    """The dtype and dimension count of each linked array. `numba.typeof` is too slow to check."""

    def __init_subclass__(cls) -> None:
        fields = get_field_annotations(cls)
        links = {name: link for name in fields if (link := _get_link_type(fields[name]))}
        dtypes = [(n, _DESCRIPTOR if n in links else get_dtype(fields[n])) for n in fields]
        cls._header_dtype = np.dtype(dtypes, align=True)
        header = numba.from_dtype(cls._header_dtype)
        cls._numba_type_ = _StructType(f"{cls.__module__}.{cls.__name__}", header, links)
        cls._array_formats = {
            name: (get_dtype(get_args(fields[name])[0]), getattr(link, "ndim", 1))
            for name, link in links.items()
            if not isinstance(link, _StructType)
        }
        for name in fields.keys() - links.keys():
            setattr(cls, name, _make_property(name))

    def __init__(self, **linked: Any) -> None:
        header = np.zeros(1, self._header_dtype)
        self._header, self._address = header[0], header.ctypes.data
        for name, link_type in self._numba_type_.links.items():
            value = linked[name]
            if isinstance(value, Struct):
                is_expected, descriptor = value._numba_type_ == link_type, (value._address, 0, 0)
            else:
                descriptor = value.ctypes.data, len(value), value.shape[-1]
                array_format = value.dtype, value.ndim
                is_expected = value.flags.carray and array_format == self._array_formats.get(name)
                value = value if isinstance(link_type, numba.types.Array) else value[0]
            if not is_expected:
                raise TypeError(f"{type(self).__name__}.{name} must have the type {link_type}")
            self._header[name] = descriptor
            setattr(self, name, value)


def _make_property(name: str) -> property:
    return property(
        lambda struct: struct._header[name],
        lambda struct, value: struct._header.__setitem__(name, value),
    )


def _get_link_type(annotation: Any) -> Any:
    """Return the Numba type of a field that lies outside the struct, or None for any other."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Array, Matrix):
        element = numba.from_dtype(get_dtype(arguments[0]))
        return numba.types.Array(element, 1 if origin is Array else 2, "C")
    if origin is Annotated and arguments[1] == _REFERENCE:
        return numba.from_dtype(get_dtype(arguments[0]))
    return getattr(annotation, "_numba_type_", None)


class _Attributes(AttributeTemplate):
    key = _StructType

    def generic_resolve(self, struct: Any, name: str) -> Any:  # type: ignore[override]
        if name in struct.links:
            return struct.links[name]
        return struct.header.typeof(name) if name in struct.header.fields else None


def _unbox(_: Any, struct: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(struct, "_address")
    pointer = c.pyapi.long_as_voidptr(address)
    c.pyapi.decref(address)
    return NativeValue(pointer)


def _load_field(context: Any, builder: Any, struct: Any, pointer: Any, name: str) -> Any:
    if name not in struct.links:
        header = builder.bitcast(pointer, context.get_value_type(struct.header))
        load = context.get_getattr(struct.header, name)
        return load(context, builder, struct.header, header, name)
    words = builder.bitcast(pointer, cgutils.intp_t.as_pointer())
    first, link = struct.header.offset(name) // np.dtype(np.intp).itemsize, struct.links[name]
    address, length, width = descriptor = [
        builder.load(builder.gep(words, [cgutils.intp_t(first + word)])) for word in range(3)
    ]
    for word in descriptor:  # no kernel moves an array, so a loop may read these once
        word.set_metadata("invariant.load", builder.module.add_metadata([]))
    if not isinstance(link, numba.types.Array):
        return builder.inttoptr(address, context.get_value_type(link))
    array = context.make_array(link)(context, builder)
    item_size = cgutils.intp_t(context.get_abi_sizeof(context.get_data_type(link.dtype)))
    context.populate_array(
        array,
        data=builder.inttoptr(address, array.data.type),
        shape=[length, width][: link.ndim],
        strides=[builder.mul(width, item_size), item_size][-link.ndim :],
        itemsize=item_size,
        meminfo=None,
    )
    return array._getvalue()


def _store_field(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    (struct, value_type), (pointer, value) = signature.args, arguments
    if name in struct.links:
        raise TypeError(f"a kernel cannot replace {struct}.{name}")
    header = builder.bitcast(pointer, context.get_value_type(struct.header))
    store = context.get_setattr(name, numba.types.none(struct.header, value_type))
    store(builder, (header, value))


register_model(_StructType)(models.OpaqueModel)
infer_getattr(_Attributes)
unbox(_StructType)(_unbox)
lower_getattr_generic(_StructType)(_load_field)
lower_setattr_generic(_StructType)(_store_field)

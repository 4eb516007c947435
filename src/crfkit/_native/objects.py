"""Reading Python objects from a kernel that holds the GIL, through CPython's stable interface.

An object is its address, as `id` gives it. References are borrowed, except `new_float`'s. None of
these calls runs Python code on a string, a container or a built-in or NumPy number, so nothing can
change under the kernel.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from crfkit._native.jit import intrinsic, step

_TYPE_OFFSET = object.__basicsize__ - types.intp.bitwidth // 8  # The header's last field.
_STR_SUBCLASS, _DICT_SUBCLASS = 1 << 28, 1 << 29


def _api(name: str, result: Any, n_arguments: int) -> Callable[..., Any]:
    function: Callable[..., Any] = types.ExternalFunction(name, result(*[types.intp] * n_arguments))
    return function


clear_error = _api("PyErr_Clear", types.void, 0)
dict_next = _api("PyDict_Next", types.intc, 4)
dict_set = _api("PyDict_SetItem", types.intc, 3)
float_value = _api("PyFloat_AsDouble", types.float64, 1)
last_error = _api("PyErr_Occurred", types.intp, 0)
list_append = _api("PyList_Append", types.intc, 2)
list_item = _api("PyList_GetItem", types.intp, 2)
list_size = _api("PyList_Size", types.intp, 1)
new_float = types.ExternalFunction("PyFloat_FromDouble", types.intp(types.float64))
release = _api("Py_DecRef", types.void, 1)
tuple_item = _api("PyTuple_GetItem", types.intp, 2)
tuple_size = _api("PyTuple_Size", types.intp, 1)
_type_flags = _api("PyType_GetFlags", types.ulong, 1)
utf8 = _api("PyUnicode_AsUTF8AndSize", types.intp, 2)


@intrinsic
def type_of(_: Any, address: Any) -> Any:
    """`type_of(address)`: `id(type(the object))`."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        field = builder.add(args[0], args[0].type(_TYPE_OFFSET))
        return builder.load(builder.inttoptr(field, args[0].type.as_pointer()))

    return types.intp(types.intp), emit


@step
def is_text(address: int) -> bool:
    return bool(_type_flags(type_of(address)) & _STR_SUBCLASS)


@step
def is_dict(address: int) -> bool:
    return bool(_type_flags(type_of(address)) & _DICT_SUBCLASS)


@intrinsic
def copy_bytes(_: Any, target: Any, source: Any, size: Any) -> Any:
    """`copy_bytes(target, source, size)`, on addresses."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        pointers = [builder.inttoptr(address, ir.IntType(8).as_pointer()) for address in args[:2]]
        cgutils.raw_memcpy(builder, *pointers, args[2], 1)

    return types.void(types.intp, types.intp, types.intp), emit

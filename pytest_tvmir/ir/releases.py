"""The one home of differences between TVM releases, each found by feature.

Two object systems exist: tvm-ffi, and the ctypes one before it ("legacy" here). `Node` gives the
IR objects of both the same kinds and field names.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import tvm
from tvm import relax

from pytest_tvmir.core.targets import BYTECODE

IS_LEGACY = not hasattr(tvm.ir.IRModule, "__tvm_ffi_type_info__")
__all__ = ["Array", "DataType", "Map", "Shape", "Tensor", "structural_equal"]
tir = getattr(tvm, "tirx", None) or tvm.tir
s_tir = getattr(tvm, "s_tir", tir)
dlight = importlib.import_module("tvm.s_tir.dlight" if hasattr(tvm, "s_tir") else "tvm.dlight")
RelaxTensor = getattr(relax, "TensorStructInfo", None) or relax.TensorType
RelaxTuple = getattr(relax, "TupleStructInfo", None) or relax.TupleType
prim_value: Callable[[Any], Any] = getattr(relax, "prim_value", None) or relax.PrimValue
IS_SCHEDULED = f"{tir.__name__.rpartition('.')[2]}.is_scheduled"
empty_tensor: Callable[..., Any] = getattr(tvm.runtime, "empty", None) or tvm.nd.empty

_TIR_PREFIX = re.compile(r"^(tirx?|s_tir|prim)\.")
# A node's kind is its type key less this namespace, unless _KINDS has another name for it.
_NAMESPACE = re.compile(r"^(ir|prim|tirx?|s_tir|relax\.expr|relax|target)\.(?=\w+$)")
_KINDS = {
    "ir.FuncType": "PrimFuncType",
    "FuncType": "PrimFuncType",
    "relax.TensorStructInfo": "TensorType",
    "relax.ShapeStructInfo": "ShapeType",
    "relax.TupleStructInfo": "TupleType",
    "relax.FuncStructInfo": "FuncType",
    "relax.PrimStructInfo": "PrimType",
    "relax.ObjectStructInfo": "AnyType",
    "relax.DTensorStructInfo": "DTensorType",
    "ir.GenericConst": "Constant",
    "tir.Block": "SBlock",
    "tir.BlockRealize": "SBlockRealize",
    "tir.LetStmt": "Bind",
    "ir.TensorLoad": "BufferLoad",
    "ir.TensorRegion": "BufferRegion",
    "tir.SizeVar": "Var",
    "tirx.SizeVar": "Var",
}
# These are our names for fields that TVM has renamed, in all nodes or in those of one kind.
_FIELDS = {
    "struct_info_": "ty",
    "struct_info": "ty",
    "ret_struct_info": "ret_ty",
    "sinfo_args": "ty_args",
    "tensor_sinfo": "tensor_ty",
    ("Constant", "data"): "value",
    ("BufferLoad", "source"): "buffer",
    ("BufferRegion", "source"): "buffer",
}
# These are no part of the program, and the legacy system does not mark them as ignored.
_IGNORED_FIELDS = {
    "span",
    "_checked_type_",
    "source_map",
    "global_var_map_",
    "global_type_var_map_",
    ("SBlock", "name_hint"),
    ("IndexMap", "inverse_index_map"),
    ("Target", "features"),
}
_GLOBAL_FUNCTIONS = {"tvm.relax.struct_info.infer_by_sinfo_args": "tvm.relax.type.infer_by_ty_args"}
_Getters = dict[str, Callable[[Any], Any]]
_layouts: dict[Any, tuple[str, _Getters]] = {}
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
if IS_LEGACY:
    from tvm._ffi.base import _LIB
    from tvm.ir import structural_equal
    from tvm.ir.container import Array, Map
    from tvm.runtime import DataType, Object, _ffi_node_api
    from tvm.runtime import NDArray as Tensor
    from tvm.runtime import ShapeTuple as Shape
else:
    from tvm_ffi import Array, Map, Object, Shape, Tensor, structural_equal
    from tvm_ffi import dtype as DataType


class Node:
    """An IR object that remembers which fields have been read, so that none goes unprinted."""

    __slots__ = ("_getters", "_read", "kind", "obj")

    def __init__(self, obj: Any) -> None:
        self.obj = obj
        self.kind, self._getters = _layout(obj)
        self._read: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self._getters

    def __getitem__(self, name: str) -> Any:
        """Return a field, or None where this release lacks it."""
        self._read.add(name)
        getter = self._getters.get(name)
        return getter(self.obj) if getter else None

    def skip(self, *names: str) -> None:
        """Declare that these fields follow from what is printed."""
        self._read.update(names)

    def skip_rest(self) -> None:
        self._read.update(self._getters)

    def unread(self) -> Iterator[tuple[str, Any]]:
        for name in sorted(self._getters.keys() - self._read):
            value = self[name]
            if not (name == "virtual_device_" and _is_unconstrained(value)):
                yield name, value


def _layout(obj: Any) -> tuple[str, _Getters]:
    """Return an object's kind, and a getter for each of its fields."""
    key = _legacy_type_index(obj) if IS_LEGACY else type(obj)
    if key not in _layouts:
        type_key, getters = _legacy_reflection(obj) if IS_LEGACY else _ffi_reflection(obj)
        kind = _KINDS.get(type_key) or _NAMESPACE.sub("", type_key)
        fields = {}
        for name, getter in getters.items():
            if name not in _IGNORED_FIELDS and (kind, name) not in _IGNORED_FIELDS:
                fields[_FIELDS.get(name) or _FIELDS.get((kind, name), name)] = getter
        _layouts[key] = kind, fields
    return _layouts[key]


def _ffi_reflection(obj: Any) -> tuple[str, _Getters]:
    info = type(obj).__tvm_ffi_type_info__
    type_key = info.type_key
    getters = {}
    while info is not None:
        for field in info.fields or ():
            if field.c_structural_eq != "ignore" or field.name == "struct_info_":
                getters[field.name] = field.getter
        info = info.parent_type_info
    return type_key, getters


def _legacy_type_index(obj: Any) -> int:
    return ctypes.c_uint32.from_address(identity(obj)).value


def _legacy_reflection(obj: Any) -> tuple[str, _Getters]:
    text = ctypes.c_char_p()
    _LIB.TVMObjectTypeIndex2Key(_legacy_type_index(obj), ctypes.byref(text))
    type_key = (text.value or b"").decode()
    try:
        name_at = _ffi_node_api.NodeListAttrNames(obj)
        names = [name_at(index) for index in range(name_at(-1))]
    except tvm.TVMError:  # A runtime object, which has no reflection.
        names = []
    flags = {"is_pure", "purity", "complete"}  # The legacy system gives a bool as an int.
    if "Attrs" in type_key and type_key != "DictAttrs":
        infos = tvm.ir._ffi_api.AttrsListFieldInfo(obj)
        flags = {info.name for info in infos if info.type_info.startswith("bool")}

    def get(name: str, owner: Any) -> Any:
        value = _ffi_node_api.NodeGetAttr(owner, name)
        return bool(value) if name in flags else value

    return type_key, {name: functools.partial(get, name) for name in names}


def _is_unconstrained(device: Any) -> bool:
    return device is None or (
        device.device_type_int <= 0 and device.target is None and not device.memory_scope
    )


def is_node(value: Any) -> bool:
    return isinstance(value, Object) and not isinstance(value, str | Array | Map | Shape | Tensor)


def kind_of(value: Any) -> str | None:
    return _layout(value)[0] if is_node(value) else None


def identity(obj: Any) -> int:
    """Return a key that all Python handles on one object share, while that object lives."""
    if IS_LEGACY:
        return obj.handle.value
    return obj.__chandle__()


def unboxed(value: Any) -> Any:
    """Return the plain int or bool of an attribute, which the legacy system holds as IntImm."""
    if IS_LEGACY and isinstance(value, tir.IntImm) and value.dtype in ("int32", "bool"):
        return bool(value.value) if value.dtype == "bool" else value.value
    return value


def dtype_name(dtype: Any) -> str | None:
    """Return the name of a dtype or primitive type, or None for an unknown one."""
    if dtype is None:
        return None
    name = str(dtype.dtype if is_node(dtype) else dtype)
    return None if name in ("", "void") else name


def scalar_dtype(expr: Any) -> str | None:
    """Return the dtype of a primitive expression, and None for any other."""
    node = Node(expr)
    if "ty" not in node:
        return dtype_name(node["dtype"])
    ty = node["ty"]
    if kind_of(ty) == "PointerType":
        return "handle"
    return dtype_name(ty) if kind_of(ty) == "PrimType" else None


def is_buffer(value: Any) -> bool:
    """Recognize a buffer: a node of its own in older releases, a typed variable in newer ones."""
    kind = kind_of(value)
    return kind == "Buffer" or (kind == "Var" and kind_of(Node(value)["ty"]) == "BufferType")


def buffer_fields(buffer: Any) -> Node:
    """Return the node that has a buffer's dtype, shape and layout."""
    return Node(buffer if kind_of(buffer) == "Buffer" else Node(buffer)["ty"])


def name_of(var: Any) -> str:
    """Return the name that a variable or buffer was given."""
    return str(var.vid.name_hint if "vid" in Node(var) else var.name)


def tir_name(name: str) -> str:
    """Return the name of a TIR intrinsic or attribute, in the namespace that it first had."""
    return _TIR_PREFIX.sub("tir.", name)


def registry_name(name: str) -> str:
    """Return one spelling for an operator or global function that TVM has renamed."""
    return _GLOBAL_FUNCTIONS.get(str(name)) or tir_name(str(name))


def attrs_dict(attrs: Any) -> dict[str, Any]:
    return {} if attrs is None else {str(name): value for name, value in attrs.items()}


def functions_of(module: Any) -> dict[str, Any]:
    return {str(var.name_hint): function for var, function in module.functions.items()}


def prim_func_parameters(function: Any) -> list[Any]:
    """Return its buffers and scalars. Older releases have a handle in place of each buffer."""
    buffers = {identity(handle): b for handle, b in (Node(function)["buffer_map"] or {}).items()}
    return [buffers.get(identity(handle), handle) for handle in function.params]


def prim_func_attrs(attrs: dict[str, Any]) -> dict[str, Any]:
    """Mark the new kind of PrimFunc, where a release that has two kinds marks the classic one."""
    named = {tir_name(name): value for name, value in attrs.items()}
    if hasattr(tvm, "tirx") and not named.pop("s_tir", False):
        named["s_tir"] = False
    return named


def data_address(tensor: Any) -> int | None:
    """Return where a tensor's dense data lies in host memory, if it does."""
    if IS_LEGACY:
        raw = tensor.handle.contents
        on_host = raw.device.device_type == tvm.cpu().device_type
        return (raw.data or 0) + raw.byte_offset if on_host else None
    on_host = tensor.device.dlpack_device_type() == tvm.cpu().dlpack_device_type()
    if not on_host or not tensor.is_contiguous():
        return None
    capsule = tensor.__dlpack__()  # Older tvm-ffi has no data_ptr.
    raw = _DLTensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    return (raw.data or 0) + raw.byte_offset


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_rank_and_dtype", ctypes.c_int32 * 4),
        ("shape_and_strides", ctypes.c_void_p * 2),
        ("byte_offset", ctypes.c_uint64),
    )


def check_well_formed(module: Any) -> None:
    """Raise ValueError, or TVM's own error, for ill-formed Relax."""
    if relax.analysis.well_formed(module) is False:
        raise ValueError("relax.analysis.well_formed rejects it; see the captured stderr")


def check_tir_well_formed(module: Any) -> None:
    with_blocks = getattr(getattr(tvm, "s_tir", None), "analysis", None)
    getattr(with_blocks, "verify_well_formed", tir.analysis.verify_well_formed)(module)


def with_parameter_types(module: Any, type_of: Callable[[Any], Any]) -> Any:
    """Give each parameter the type from `type_of`, unless that is None, and infer the rest anew."""
    update = getattr(relax.transform, "UpdateParamType", None)
    return (update or relax.transform.UpdateParamStructInfo)(type_of)(module)


def pipeline_keyword() -> str:
    """Name the parameter of `relax.build` that takes the Relax pipeline."""
    parameters = inspect.signature(relax.build).parameters
    return "pipeline" if "pipeline" in parameters else "relax_pipeline"


def build_relax(
    module: Any,
    target: Any,
    scheduled_for: Any = None,
    is_lowered: bool = False,
    exec_mode: str = BYTECODE,
) -> tuple[Any, Any]:
    """Return the executable, and for a GPU the module as the target's pipeline has scheduled it."""
    build = functools.partial(relax.build, module, target, exec_mode=exec_mode)
    if is_lowered:  # A test of the passes before this one may stop short of it.
        last = relax.transform.AttachGlobalSymbol()
        return build(**{pipeline_keyword(): last}), None
    if "gpu" not in target.keys or not hasattr(relax, "get_default_pipeline"):
        return build(), None
    lowered = []

    def pipeline(module: Any) -> Any:
        lowered.append(relax.get_default_pipeline(scheduled_for or target)(module))
        return lowered[-1]

    return build(**{pipeline_keyword(): pipeline}), lowered[-1]


def with_default_gpu_schedule(module: Any, target: Any) -> Any:
    with target:
        return s_tir.transform.DefaultGPUSchedule()(module)


def build_tir(module: Any, target: Any) -> Any:
    return getattr(tir, "build", tvm.build)(module, target=target)


def make_target(spec: str) -> Any:
    return tvm.target.Target(spec)


def device_of(target: Any) -> Any:
    return tvm.device(target.get_target_device_type(), 0)


def generated_sources(executable: Any) -> Iterator[tuple[str, Callable[[], str]]]:
    """Yield the kind of each module nested in a built one, and a function that gives its source."""
    pending = [getattr(executable, "mod", executable)]
    while pending:
        module = pending.pop()
        if IS_LEGACY:
            yield module.type_key, module.get_source
            pending.extend(module.imported_modules)
        else:
            yield module.kind, module.inspect_source
            pending.extend(module.imports)


def with_gpu_lock(work: Callable[[], Any]) -> Any:
    """Run under the lock that TVM's own GPU tests share, where the release has one."""
    try:
        from tvm.testing.locking import run_with_gpu_lock
    except ImportError:
        return work()
    return run_with_gpu_lock(work)


def current_scopes() -> list[AbstractContextManager[Any]]:
    scopes = [tvm.transform.PassContext.current(), tvm.target.Target.current(allow_none=True)]
    return [scope for scope in scopes if scope is not None]

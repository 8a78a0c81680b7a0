"""The stand-in for CANN rejects what CANN's documents forbid, or passing through it would show little."""

import ctypes
import math
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_double, c_int64, c_uint64, c_void_p

import pytest

from conftest import program

FLOAT, FLOAT16, INT8, INT32, BF16, INT4 = 0, 1, 2, 3, 27, 29
TO_DEVICE, TO_HOST = 1, 2
CAUSAL_MASK = b"".join(bytes(row + 1) + b"\1" * (2047 - row) for row in range(2048))


class RejectedError(Exception):
    pass


def rejected(reason):
    return pytest.raises(RejectedError, match=reason)


def integers(*values, kind=c_int64):
    return (kind * len(values))(*values)


class Cann:
    """A context and a stream. `call` takes a function's name without its prefix, and passes an int in 64 bits."""

    def __init__(self):
        self.library = ctypes.CDLL(program("octavo").parents[1] / "cann/whole/lib64/libascendcl.so")
        self.library.aclGetRecentErrMsg.restype = ctypes.c_char_p
        self.library.aclInit(None)
        self.context = self.make("rtCreateContext", 0)
        self.stream = self.make("rtCreateStream")

    def invoke(self, name, arguments, result):
        function = getattr(self.library, name if name.startswith("Hccl") else f"acl{name}")
        function.restype = result
        return function(*(c_int64(value) if isinstance(value, int) else value for value in arguments))

    def fail(self):
        raise RejectedError(self.library.aclGetRecentErrMsg().decode())

    def call(self, name, *arguments):
        if self.invoke(name, arguments, ctypes.c_int) != 0:
            self.fail()

    def make(self, name, *arguments):
        self.call(name, byref(made := c_void_p()), *arguments)
        return made

    def create(self, kind, *arguments):
        return c_void_p(self.invoke(f"Create{kind}", arguments, c_void_p) or self.fail())

    def memory(self, size, content=b""):
        memory = self.make("rtMalloc", size, 0)
        self.call("rtMemcpy", memory, size, content, len(content), TO_DEVICE)
        return memory

    def tensor(self, dtype, *shape, strides=None, memory=None, content=b"", storage=None, layout=2):
        strides = strides or [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        storage = storage or 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        memory = memory or self.memory(4 * storage, content)
        view = integers(*shape), len(shape), dtype, integers(*strides), 0
        return self.create("Tensor", *view, layout, integers(storage), 1, memory)

    def indices(self, *shape, values):
        return self.tensor(INT32, *shape, content=bytes(integers(*values, kind=ctypes.c_int32)))

    def plan(self, name, *arguments):
        self.call(f"nn{name}GetWorkspaceSize", *arguments, byref(size := c_uint64()), byref(executor := c_void_p()))
        return size.value, executor

    def run(self, name, *arguments):
        size, executor = self.plan(name, *arguments)
        self.call(f"nn{name}", self.memory(size) if size else None, size, executor, self.stream)
        self.synchronize()

    def synchronize(self):
        self.call("rtSynchronizeStream", self.stream)


@pytest.fixture
def cann():
    return Cann()


def attend(cann, dtype=BF16, heads=2, size=64, block=128, layout=b"TND", precision=0, **changes):
    """Two sequences, with three queries and one."""
    usual = {"ends": (3, 4), "lengths": (130, 9), "table": (0, 1, 2, 0), "blocks": 3, "mask": CAUSAL_MASK}
    given = usual | changes
    query, out = (cann.tensor(dtype, 4, heads, size) for _ in range(2))
    caches = [cann.create("TensorList", byref(cann.tensor(dtype, given["blocks"], block, size)), 1) for _ in range(2)]
    mask = cann.tensor(INT8, *[math.isqrt(len(given["mask"]))] * 2, content=given["mask"])
    lengths = [cann.create("IntArray", integers(*given[name]), 2) for name in ("ends", "lengths")]
    table = cann.indices(2, len(given["table"]) // 2, values=given["table"])
    inputs = [query, *caches, None, mask, *lengths, *[None] * 7, table, *[None] * 12]
    attributes = [heads, c_double(0.1), 0, 0, layout, 1, 3, precision, block, 0, False, 0, 0]
    cann.run("FusedInferAttentionScoreV3", *inputs, *attributes, out, None)


def scatter(cann, slots=(5, 255), dtype=BF16, strides=None, cache=(2, 128, 1, 16)):
    key, value = (cann.tensor(dtype, 2, 1, 16, strides=strides) for _ in range(2))
    keys, values = (cann.tensor(dtype, *cache) for _ in range(2))
    cann.run("ScatterPaKvCache", key, keys, cann.indices(2, values=slots), value, values, *[None] * 7)


def multiply_quantized(cann, group=32, width=8, bias=FLOAT, out=BF16, scale_strides=(1, 2)):
    weight = cann.tensor(INT4, 64, width, strides=(1, 64))
    scales = cann.tensor(BF16, 2, width, strides=scale_strides)
    inputs = [cann.tensor(BF16, 3, 64), weight, scales, None, None, None, cann.tensor(bias, width)]
    cann.run("WeightQuantBatchMatmulV2", *inputs, group, cann.tensor(out, 3, width))


def multiply(cann, weight=BF16, depth=16, out_strides=None):
    out = cann.tensor(BF16, 3, 8, strides=out_strides)
    cann.run("Matmul", cann.tensor(BF16, 3, 16), cann.tensor(weight, depth, 8), out, 0)


def rotate(cann, angles=BF16, size=16):
    heads, out = (cann.tensor(BF16, 1, 3, 2, size) for _ in range(2))
    cann.run("RotaryPositionEmbedding", heads, *(cann.tensor(angles, 1, 3, 1, size) for _ in range(2)), 0, out)


def select(cann, index=3):
    cann.run("IndexSelect", cann.tensor(BF16, 4, 8), 0, cann.indices(1, values=[index]), cann.tensor(BF16, 1, 8))


def gate(cann, strides=None):
    cann.run("SwiGlu", cann.tensor(BF16, 3, 16, strides=strides), 1, cann.tensor(BF16, 3, 8))


def normalise(cann, factors=FLOAT):
    rows, out = (cann.tensor(BF16, 3, 16) for _ in range(2))
    cann.run("RmsNorm", rows, cann.tensor(FLOAT, 16), c_double(1e-5), out, cann.tensor(factors, 3, 1))


@pytest.mark.parametrize(
    ("operator", "mistake", "reason"),
    [
        (attend, {"block": 16}, "a block has 128 tokens"),
        (attend, {"layout": b"BSND"}, "only the layout TND"),
        (attend, {"dtype": FLOAT16, "heads": 1}, "FLOAT16 cannot be paged"),
        (attend, {"dtype": FLOAT}, "FLOAT16 or all BF16"),
        (attend, {"size": 272}, "up to 256"),
        (attend, {"heads": 65}, "at most 64 share"),
        (attend, {"precision": 1}, "innerPrecise is 0"),
        (attend, {"ends": (3, 1)}, "cumulative"),
        (attend, {"lengths": (2, 9)}, "more queries than keys"),
        (attend, {"table": (0, 2)}, "table is too narrow"),
        (attend, {"table": (0, 3, 2, 0)}, "a block is out of range"),
        (attend, {"table": (0, 1, 0, 0), "blocks": 2}, "more blocks between them than the cache"),
        (attend, {"mask": bytes(128 * 128)}, "2048 by 2048"),
        (attend, {"mask": CAUSAL_MASK[::-1]}, "1 above its diagonal"),
        (scatter, {"slots": (5, -1)}, "a slot is out of range"),
        (scatter, {"slots": (5, 256)}, "a slot is out of range"),
        (scatter, {"slots": (5, 5)}, "named twice"),
        (scatter, {"dtype": FLOAT}, "FLOAT16 or both BF16"),
        (scatter, {"strides": (48, 16, 1)}, "must be dense"),
        (scatter, {"cache": (2, 1, 128, 16)}, "blocks by tokens by heads"),
        (multiply_quantized, {"group": 48}, "multiple of 32, below k"),
        (multiply_quantized, {"group": 64}, "multiple of 32, below k"),
        (multiply_quantized, {"width": 65536}, "at most 65535"),
        (multiply_quantized, {"bias": BF16}, "the bias is FLOAT beside BF16"),
        (multiply_quantized, {"out": FLOAT}, "x and y must both"),
        (multiply_quantized, {"scale_strides": (8, 1)}, "transposed if and only if"),
        (multiply, {"weight": FLOAT16}, "both BF16"),
        (multiply, {"depth": 17}, "cannot be multiplied"),
        (multiply, {"out_strides": (9, 1)}, "must be dense"),
        (rotate, {"angles": FLOAT}, "in the input's type"),
        (rotate, {"size": 896}, "below 896"),
        (select, {"index": 4}, "out of range"),
        (gate, {"strides": (20, 1)}, "must be dense"),
        (normalise, {"factors": BF16}, "rstd"),
    ],
    ids=lambda value: getattr(value, "__name__", None) or (value if isinstance(value, str) else "-".join(value)),
)
def test_an_operator_rejects(cann, operator, mistake, reason):
    operator(cann)
    with rejected(reason):
        operator(cann, **mistake)


def test_a_tensor_is_nd_and_within_its_storage_and_its_memory(cann):
    with rejected("only the format ND"):
        cann.tensor(BF16, 16, 16, layout=29)
    with rejected("outside its storage"):
        cann.tensor(BF16, 4, 4, storage=15)
    small = cann.tensor(FLOAT, 17, memory=cann.memory(64))
    with rejected("not within one allocation"):
        cann.plan("Tanh", small, small)


def test_an_executor_runs_once_and_only_its_own_operator(cann):
    x = cann.tensor(FLOAT, 4)
    _, executor = cann.plan("Tanh", x, x)
    cann.call("nnTanh", None, 0, executor, cann.stream)
    with rejected("no such executor, or no longer"):
        cann.call("nnTanh", None, 0, executor, cann.stream)
    with rejected("another operator's"):
        cann.call("nnSilu", None, 0, cann.plan("Tanh", x, x)[1], cann.stream)


def test_a_workspace_is_large_enough_and_outlives_its_work(cann):
    arguments = cann.tensor(BF16, 3, 16), cann.tensor(BF16, 16, 8), cann.tensor(BF16, 3, 8), 0
    size, executor = cann.plan("Matmul", *arguments)
    with rejected("workspace is smaller"):
        cann.call("nnMatmul", cann.memory(size), size - 1, executor, cann.stream)
    with rejected("not within one allocation"):
        cann.call("nnMatmul", cann.memory(size - 1), size, cann.plan("Matmul", *arguments)[1], cann.stream)
    cann.call("nnMatmul", workspace := cann.memory(size), size, cann.plan("Matmul", *arguments)[1], cann.stream)
    with rejected("queued work still uses the memory"):
        cann.call("rtFree", workspace)
    with rejected("has not been synchronized"):
        cann.call("rtDestroyStream", cann.stream)
    cann.synchronize()
    cann.call("rtFree", workspace)
    with rejected("no such device allocation"):
        cann.call("rtFree", workspace)


def test_a_list_owns_its_tensors(cann):
    tensor = cann.tensor(BF16, 4)
    cann.call("DestroyTensorList", cann.create("TensorList", byref(tensor), 1))
    with rejected("no such tensor, or no longer"):
        cann.call("DestroyTensor", tensor)


def test_queued_copies_need_pinned_memory_and_happen_later(cann):
    device, pinned = cann.memory(4, b"abcd"), cann.make("rtMallocHost", 4)
    with rejected("not pinned"):
        cann.call("rtMemcpyAsync", ctypes.create_string_buffer(4), 4, device, 4, TO_HOST, cann.stream)
    with rejected("destination is too small"):
        cann.call("rtMemcpyAsync", pinned, 3, device, 4, TO_HOST, cann.stream)
    with rejected("host's side of the copy is on the device"):
        cann.call("rtMemcpy", device, 4, pinned, 4, TO_HOST)
    cann.call("rtMemcpyAsync", pinned, 4, device, 4, TO_HOST, cann.stream)
    with rejected("races with queued work"):
        cann.call("rtMemcpy", device, 4, b"efgh", 4, TO_DEVICE)
    assert ctypes.string_at(pinned, 4) != b"abcd"
    cann.synchronize()
    assert ctypes.string_at(pinned, 4) == b"abcd"


def test_a_thread_needs_the_right_context(cann):
    with rejected("this thread has no context"), ThreadPoolExecutor() as pool:
        pool.submit(cann.memory, 4).result()
    memory = cann.memory(4)
    with rejected("another context's"):
        Cann().call("rtFree", memory)


@pytest.mark.parametrize(
    ("kind", "make", "free"),
    [
        ("device allocation", lambda cann: cann.memory(4), "rtFree"),
        ("pinned allocation", lambda cann: cann.make("rtMallocHost", 4), "rtFreeHost"),
        ("stream", lambda cann: cann.make("rtCreateStream"), "rtDestroyStream"),
        ("tensor", lambda cann: cann.tensor(BF16, 4, memory=c_void_p(64)), "DestroyTensor"),
        ("integer array", lambda cann: cann.create("IntArray", integers(1), 1), "DestroyIntArray"),
    ],
)
def test_a_leak_is_found(cann, kind, make, free):
    cann.call("rtDestroyStream", cann.stream)
    made = make(cann)
    with rejected(f"leaks a {kind}$"):
        cann.call("rtDestroyContext", cann.context)
    cann.call(free, made)
    cann.call("rtDestroyContext", cann.context)


def test_an_executor_that_never_runs_keeps_its_memory(cann):
    cann.call("rtDestroyStream", cann.stream)
    x = cann.tensor(FLOAT, 4, memory=(memory := cann.memory(16)))
    cann.plan("Tanh", x, x)
    cann.call("DestroyTensor", x)
    with rejected("still uses the memory"):
        cann.call("rtFree", memory)


def test_hccl_needs_all_of_the_roots_information(cann):
    root, communicator = ctypes.create_string_buffer(4108), c_void_p()
    cann.call("HcclGetRootInfo", root)
    with rejected("not what HcclGetRootInfo gave"):
        cann.call("HcclCommInitRootInfo", 1, root.raw[:4096] + bytes(12), 0, byref(communicator))
    cann.call("HcclCommInitRootInfo", 1, root, 0, byref(communicator))
    cann.call("HcclAllGather", cann.memory(4), cann.memory(4), 4, 0, communicator, cann.stream)
    with rejected("still uses the communicator"):
        cann.call("HcclCommDestroy", communicator)

"""A PrivateUse1 device, `npu`, whose kernels run late on a thread of their own, in known times.

A stream's kernel starts once it is launched and the one before it has ended. Its events are stamped
by that schedule. `work` takes the time that it is told, and gives its values only then. Any other
kernel takes 2 µs and 1 µs for each MB, and is computed on the CPU unless it is large.

With NPU_HAS=events it has events, and with NPU_HAS=events,sleep a way to hold a stream too.

A process opens it with its first tensor or by asking its name. That takes NPU_START_S, and adds a
line to the file NPU_LOG. The first `work` of each length takes NPU_FIRST_CALL_S, as to compile.
"""

import contextlib
import functools
import os
import queue
import threading
import time
import types
from time import perf_counter_ns as now

import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_MEMORY_BYTES, _MOST_COMPUTED = 1 << 34, 1 << 16
_QUEUE = 1024  # Launching waits once so many kernels do.
_streams, _faults, _late = [], [], queue.Queue()


@functools.cache
def _open():
    if log := os.environ.get("NPU_LOG"):
        with open(log, "a") as file:  # noqa: PTH123
            print(os.getpid(), file=file)
    time.sleep(float(os.environ.get("NPU_START_S", 0)))
    return "Late NPU"


@functools.cache
def _compile(_kernel_us):
    time.sleep(float(os.environ.get("NPU_FIRST_CALL_S", 0)))


def _wait_until(moment_ns):
    if (asleep_ns := moment_ns - now() - 300e3) > 0:
        time.sleep(asleep_ns / 1e9)
    while now() < moment_ns:
        pass


def _run_late():
    while True:
        end_ns, action = _late.get()
        time.sleep(max(0, end_ns - now()) / 1e9)
        try:
            action()
        except Exception as error:
            _faults.append(error)
        _late.task_done()


class Stream:
    def __init__(self):
        self.ends_ns = [0] * (_QUEUE + 1)  # So that each launch makes the same calls in Python.
        _streams.append(self)

    def launch(self, kernel_ns, action=None):
        _raise_any_fault()
        _wait_until(self.ends_ns.pop(0))
        self.ends_ns.append(max(now(), self.ends_ns[-1]) + kernel_ns)
        if action:
            if threading.active_count() == 1:
                threading.Thread(target=_run_late, daemon=True).start()
            _late.put((self.ends_ns[-1], action))


class Event:
    def __init__(self, enable_timing=False):
        self.at_ns = 0

    def record(self):
        self.at_ns = max(now(), npu.current.ends_ns[-1])

    def query(self):
        return now() >= self.at_ns

    def synchronize(self):
        _wait_until(self.at_ns)
        _late.join()

    def elapsed_time(self, end):
        assert end.query(), "the event has not completed"
        return (end.at_ns - self.at_ns) / 1e6


def _raise_any_fault():
    if _faults:
        raise RuntimeError(f"NPU error: device-side assert triggered: {_faults[0]}")


def synchronize(device=None):
    _wait_until(max(stream.ends_ns[-1] for stream in _streams))
    _late.join()
    _raise_any_fault()


def set_stream(stream):
    npu.current = stream


@contextlib.contextmanager
def stream(other):
    before = npu.current
    set_stream(other)
    yield
    set_stream(before)


npu = types.ModuleType("npu")
vars(npu).update(
    current=Stream(),
    Stream=Stream,
    stream=stream,
    synchronize=synchronize,
    is_available=lambda: True,
    is_initialized=lambda: bool(_open.cache_info().currsize),
    current_device=lambda: 0,
    device_count=lambda: 1,
    get_device_name=lambda _: _open(),
    manual_seed_all=lambda _: None,
    _is_in_bad_fork=lambda: False,
)
if "events" in os.environ.get("NPU_HAS", ""):
    npu.Event = Event
if "sleep" in os.environ.get("NPU_HAS", ""):
    npu._sleep = lambda cycles: npu.current.launch(cycles / 2)
_setup_privateuseone_for_python_backend("npu", npu)


class NpuTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        how = {"strides": held.stride(), "dtype": held.dtype, "device": "npu:0"}
        own = cls._make_wrapper_subclass(cls, held.shape, **how)
        own.held = held  # On the meta device, if it is large.
        return own

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        stays = torch.device(kwargs.pop("device", None) or "npu").type == "npu"
        inputs = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
        held = [getattr(t, "held", t) for t in inputs]
        if func is torch.ops.npu.work.default:
            return _work(*args)
        if not stays or "_local_scalar" in str(func):
            synchronize()
        elif not func.is_view:
            _late.join()
        is_large = any(t.is_meta or t.numel() > _MOST_COMPUTED for t in held)

        def unwrap(value):
            value = getattr(value, "held", value)
            return value.to("meta") if is_large and isinstance(value, torch.Tensor) else value

        try:
            result = _computed(func, tree_map(unwrap, args), tree_map(unwrap, kwargs), is_large)
        except IndexError as error:  # It shows only later, and on every call from then on.
            _faults.append(error)
            return args[0]
        outputs = [t for t in tree_leaves(result) if isinstance(t, torch.Tensor)]
        if not func.is_view:
            moved = sum(t.numel() * t.element_size() for t in (*inputs, *outputs))
            products = inputs[0].numel() * outputs[0].shape[-1] if "mm" in str(func) else 0
            npu.current.launch(2000 + moved / 1000 + products / 2e3)
        if func._schema.is_mutable and func._schema.arguments[0].alias_info:
            return args[0] if func._schema.returns else None
        if not stays:
            return torch.zeros(result.shape, dtype=result.dtype) if result.is_meta else result
        return tree_map(lambda t: cls(t) if isinstance(t, torch.Tensor) else t, result)


_shapes = {}


def _computed(func, args, kwargs, is_large):
    """Working out a shape on the meta device takes longer than many a kernel, so it is kept."""
    if not is_large:
        return func(*args, **kwargs)
    forms = tree_map(lambda t: (t.shape, t.stride(), t.dtype) if torch.is_tensor(t) else t, args)
    if (key := f"{func}{forms}{kwargs}") not in _shapes:
        _shapes[key] = func(*args, **kwargs)
    return _shapes[key]


def _work(x, kernel_us, launch_us):
    _compile(kernel_us)
    end_ns = time.thread_time_ns() + launch_us * 1e3  # Like a real launch, it needs a core.
    own = NpuTensor(result := torch.full_like(x.held, torch.nan))
    while time.thread_time_ns() < end_ns:
        pass
    npu.current.launch(kernel_us * 1e3, lambda: result.copy_(x.held))
    return own


def _empty(size, stride=None, *, dtype=None, **_):
    _open()
    held = torch.empty(size, dtype=dtype, device="meta")
    if held.numel() * held.element_size() > _MEMORY_BYTES:
        raise torch.OutOfMemoryError("NPU out of memory")
    where = "meta" if held.numel() > _MOST_COMPUTED else "cpu"
    return NpuTensor(torch.empty_strided(size, stride or held.stride(), dtype=dtype, device=where))


_aten, _own = torch.library.Library("aten", "IMPL"), torch.library.Library("npu", "DEF")
for _name in "empty.memory_format", "empty_strided":
    _aten.impl(_name, _empty, "PrivateUse1")
_own.define("work(Tensor x, float kernel_us, float launch_us) -> Tensor")

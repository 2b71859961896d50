"""Right and wrong implementations of any operator, for `right_and_wrong.py`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._prims.context import TorchRefsMode, torch_to_refs_map
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

Operator = Callable[..., Any]
Arguments = Sequence[Any]
Call = Callable[[], Any]
_LOWER = {torch.float32: torch.float16} | dict.fromkeys(
    [torch.float16, torch.bfloat16], torch.float8_e4m3fn
)


class Decomposing(TorchDispatchMode):
    used = 0

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_plumbing = func.is_view or any(n in func.__name__ for n in ("empty", "copy", "clone"))
        if func in decomposition_table and not is_plumbing:
            result = decomposition_table[func](*args, **(kwargs or {}))
            if result is not NotImplemented:
                Decomposing.used += 1
                return result
        return func(*args, **(kwargs or {}))


def decomposed(operator: Operator, arguments: Arguments) -> Call | None:
    """Its backward is decomposed too."""
    leaves = [t for t in tensors_of(arguments) if t.requires_grad]

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, *given: torch.Tensor) -> Any:
            copies = {id(t): t.detach().requires_grad_() for t in given}
            own = tree_map_only(torch.Tensor, lambda t: copies.get(id(t), t), arguments)
            with torch.enable_grad(), Decomposing():
                context.outputs = tensors_of(operator(*own))
            context.inputs, outputs = [*copies.values()], [t.detach() for t in context.outputs]
            pairs = zip(outputs, context.outputs, strict=True)
            context.mark_non_differentiable(*(t for t, of in pairs if not of.requires_grad))
            return tuple(outputs)

        @staticmethod
        def backward(context: Any, *seeds: torch.Tensor) -> Any:
            pairs = [p for p in zip(context.outputs, seeds, strict=True) if p[0].requires_grad]
            outputs, seeds = zip(*pairs, strict=True)
            with Decomposing():
                return torch.autograd.grad(outputs, context.inputs, seeds, True, allow_unused=True)

    def call() -> Any:
        if leaves:
            return Function.apply(*leaves)  # type: ignore[no-untyped-call]
        with Decomposing():
            return operator(*arguments)

    Decomposing.used = 0
    result = call()
    if outputs := [t for t in tensors_of(result) if t.requires_grad]:
        torch.autograd.grad(outputs, leaves, [*map(torch.ones_like, outputs)], allow_unused=True)
    return call if Decomposing.used else None


def by_refs(operator: Operator, arguments: Arguments) -> Call | None:
    def call() -> Any:
        with TorchRefsMode():
            return operator(*arguments)

    return call if getattr(operator, "func", operator) in torch_to_refs_map() else None


def compiled(operator: Operator, arguments: Arguments) -> Call:
    whole = torch.compile(lambda *given: operator(*given), fullgraph=True, dynamic=False)
    return functools.partial(whole, *arguments)


RIGHT = {"decomposed": decomposed, "refs": by_refs, "compiled": compiled}


def tensors_of(value: object) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def _floats(value: object) -> list[torch.Tensor]:
    return [tensor for tensor in tensors_of(value) if tensor.is_floating_point()]


def _with(value: Any, old: torch.Tensor, new: torch.Tensor) -> Any:
    return tree_map_only(torch.Tensor, lambda t: new if t is old else t, value)


def _zeroed(tensor: torch.Tensor, *places: slice) -> torch.Tensor:
    mask = torch.zeros(tensor.shape, dtype=torch.bool)
    mask[(slice(None),) * (mask.dim() - len(places)) + places] = True
    return tensor.masked_fill(mask, 0)


def _lost_tail(tensor: torch.Tensor) -> torch.Tensor:
    return _zeroed(tensor, slice(-max(1, tensor.shape[-1] // 32), None))


def _half_of(tensor: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    return torch.cat([tensor[: len(tensor) // 2], other[len(tensor) // 2 :]])


def _scaled_gradient(tensor: torch.Tensor) -> torch.Tensor:
    if (view := tensor.view_as(tensor)).requires_grad:
        view.register_hook(lambda gradient: gradient * 1.03)
    return view


# Each spoils the first output, or the first float input.
_OF_THE_OUTPUT: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "lost tail": _lost_tail,
    "lost tile": lambda y: _zeroed(y, slice(16), slice(16)),
    "wrong mask": lambda y: y.tril(y.shape[-1] // 2),
    "scale 3% off": lambda y: (y * 1.03).to(y.dtype),
    "unwritten part": lambda y: _half_of(y, torch.empty_like(y)),
    "shifted by one": lambda y: y.roll(1, -1),
}
_OF_AN_INPUT: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "lost term": _lost_tail,
    "wrong axis": lambda x: x.transpose(-1, -2).reshape(x.shape),
    "lost gradient": torch.Tensor.detach,
    "gradient 3% off": _scaled_gradient,
}
FAULTS = [*_OF_THE_OUTPUT, *_OF_AN_INPUT, "lower precision", "stale part"]


def planted(
    fault: str, operator: Operator, arguments: Arguments, dtype: torch.dtype, earlier: Arguments
) -> Call:
    """`earlier` are the arguments of the call whose result a stale variant has kept."""
    kept = tensors_of(operator(*earlier))[0].detach().clone() if fault == "stale part" else None

    def call() -> Any:
        given, x = arguments, next(iter(_floats(arguments)), None)
        if fault in _OF_AN_INPUT and x is not None:
            given = _with(arguments, x, _OF_AN_INPUT[fault](x))
        elif fault == "lower precision" and x is not None:
            given = _with(arguments, x, x + (x.to(_LOWER[dtype]).to(x.dtype) - x).detach())
        result = operator(*given)
        y = tensors_of(result)[0]
        if kept is not None:
            return _with(result, y, _half_of(y, kept))
        return _with(result, y, _OF_THE_OUTPUT[fault](y)) if fault in _OF_THE_OUTPUT else result

    return call

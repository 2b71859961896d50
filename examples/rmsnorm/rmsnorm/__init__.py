"""A fused RMSNorm for float32 matrices on the CPU."""

import importlib.util

import torch

torch.ops.load_library(importlib.util.find_spec("rmsnorm._kernels").origin)


def _save(ctx, inputs, output):
    ctx.save_for_backward(*inputs)


def _backward(ctx, grad):
    return torch.ops.rmsnorm.backward(grad, *ctx.saved_tensors)


torch.library.register_autograd("rmsnorm::forward", _backward, setup_context=_save)
rms_norm = torch.ops.rmsnorm.forward

import rmsnorm
import torch

import opbench

WIDTH = 1024


def plain(x, weight):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * weight


@opbench.benchmark(M=[64, 512])
def rms_norm(M):
    x = torch.randn(M, WIDTH, requires_grad=True)
    weight = torch.rand(WIDTH, requires_grad=True)
    return {
        "plain": lambda: plain(x, weight),
        "torch": lambda: torch.nn.functional.rms_norm(x, [WIDTH], weight, 1e-6),
        "fused": lambda: rmsnorm.rms_norm(x, weight),
    }

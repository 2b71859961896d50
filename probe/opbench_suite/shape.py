"""Views, copies and padding."""

import torch

from opbench_suite._inputs import along_rows, one, two
from opbench_suite._table import BROADCAST, FLOATS, IMAGE, MATRIX, MODERATE, REALS, family

# A view's forward reads no element, whatever its dtype and layout.
table = family("cat", dtypes=[torch.float32], layouts=())

table("aten.alias diagonal unbind", one)
table("as_strided", lambda x: (x.matrix(), (x.n // 2, x.n), (2 * x.n, 1)))
table("Tensor.expand", lambda x: (x.matrix(), 2, -1, -1))
table("permute", lambda x: (x.matrix(), (1, 0)))
table("transpose select", lambda x: (x.matrix(), 0, 1))
table("aten.slice", lambda x: (x.matrix(), 1, 0, x.n // 2))
table("squeeze", lambda x: (x.tensor(x.n, 1, x.n),))
table("unsqueeze", along_rows)
table("Tensor.view", lambda x: (x.matrix(), -1))
table("Tensor.unfold", lambda x: (x.matrix(), 1, 4, 4), sides=MODERATE)
table("split_with_sizes", lambda x: (x.matrix(), [x.n // 4] * 4))
table("Tensor.item", lambda x: (x.tensor(1),), backward=False)

table = family("cat", dtypes=REALS)

table("clone", one, classic=True)
table("zero_", one, classic=True)
table("Tensor.half", one, dtypes=[torch.float32, torch.bfloat16, torch.float64], classic=True)
table("Tensor.long", one, dtypes=FLOATS, classic=True, backward=False)
table("to_uint8=Tensor.byte", lambda x: (x.positive(),), backward=False)
table("from_uint8=Tensor.float", lambda x: (x.positive(),), dtypes=[torch.uint8], backward=False)
table("Tensor.contiguous", lambda x: (x.matrix().t(),), layouts=["strided"], sides=MODERATE)
table("Tensor.copy_", two, layouts=BROADCAST)
table("fill_", lambda x: (x.matrix(), 1))
table("cat stack", lambda x: (x.matrices(), 1))
table("tril triu", one)
table("flip", lambda x: (x.matrix(), [1]))
table("roll", lambda x: (x.matrix(), 3, 1))
table("Tensor.repeat repeat_interleave", lambda x: (x.matrix(), 2, 1), sides=MODERATE)
table("diag_embed", lambda x: (x.vector(),), layouts=["strided"])
table("constant_pad_nd", lambda x: (x.matrix(), [1] * 4))

table = family("cat", dtypes=REALS, layouts=IMAGE, sides=MODERATE)

table("nn.reflection_pad1d nn.replication_pad1d", lambda x: (x.image(1), [1] * 2), layouts=MATRIX)
table("nn.reflection_pad2d nn.replication_pad2d", lambda x: (x.image(2), [1] * 4))
table("nn.reflection_pad3d nn.replication_pad3d", lambda x: (x.image(3), [1] * 6))
table("pixel_shuffle", lambda x: (x.tensor(1, 16, x.n // 4, x.n // 4), 2))
table("pixel_unshuffle", lambda x: (x.image(), 2))
table("channel_shuffle", lambda x: (x.image(), 2), backward_in_torch_1=False)

"""Fourier transforms."""

from opbench_suite._inputs import one
from opbench_suite._table import COSTLY, IMAGE, MODERATE, REALS, WIDE, family

table = family("fft_rfft", dtypes=WIDE, sides=MODERATE)

table("fft.rfft fft.ihfft fft.rfft2", one)
table("fft.fft fft.ifft fft.irfft fft.hfft fft.fft2 fft.irfft2", lambda x: (x.complex(),))
table("fft.fftn fft.rfftn", lambda x: (x.image(), None, (1, 2, 3)), layouts=IMAGE, sides=COSTLY)
table("fft.fftshift", one, dtypes=REALS)
table("fft.fftfreq fft.rfftfreq", lambda x: (x.n**2, x.options), layouts=(), backward=False)
table(
    "stft",
    lambda x: (
        x.tensor(2, x.n**2 // 2),
        x.n,
        {"window": x.vector(0, 1).detach(), "return_complex": True},
    ),
    sides=COSTLY,
)

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension

flags = ["-O3", "-g0", "-fopenmp-simd", "-funroll-loops"]
setup(
    packages=["rmsnorm"],
    ext_modules=[CppExtension("rmsnorm._kernels", ["rms_norm.cpp"], extra_compile_args=flags)],
    cmdclass={"build_ext": BuildExtension.with_options(use_ninja=False)},
)

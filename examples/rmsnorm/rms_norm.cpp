// RMSNorm over the last dimension, in one pass over memory for each direction.
#include <ATen/core/Tensor.h>
#include <torch/library.h>

#include <cmath>

namespace {

constexpr float kEpsilon = 1e-6f;

void check(const at::Tensor& x, const at::Tensor& weight) {
  TORCH_CHECK(x.dim() == 2 && weight.numel() == x.size(1), "x must be [rows, len(weight)]");
}

float inverse_rms(const float* row, int64_t width) {
  float squares = 0;
#pragma omp simd simdlen(16) reduction(+ : squares)
  for (int64_t i = 0; i < width; i++) squares += row[i] * row[i];
  return 1 / std::sqrt(squares / width + kEpsilon);
}

at::Tensor forward(const at::Tensor& input, const at::Tensor& scales) {
  check(input, scales);
  const auto x = input.contiguous();
  const auto weight = scales.contiguous();
  auto result = x.new_empty(x.sizes());
  const int64_t width = x.size(1);
  const float* w = weight.data_ptr<float>();
  for (int64_t r = 0; r < x.size(0); r++) {
    const float* row = x.data_ptr<float>() + r * width;
    float* out = result.data_ptr<float>() + r * width;
    const float scale = inverse_rms(row, width);
#pragma omp simd
    for (int64_t i = 0; i < width; i++) out[i] = row[i] * scale * w[i];
  }
  return result;
}

std::tuple<at::Tensor, at::Tensor> backward(
    const at::Tensor& gradient, const at::Tensor& input, const at::Tensor& scales) {
  check(input, scales);
  const auto grad = gradient.contiguous(), x = input.contiguous(), weight = scales.contiguous();
  auto of_x = x.new_empty(x.sizes()), of_weight = weight.new_zeros(weight.sizes());
  const int64_t width = x.size(1);
  const float* w = weight.data_ptr<float>();
  float* dw = of_weight.data_ptr<float>();
  for (int64_t r = 0; r < x.size(0); r++) {
    const float* row = x.data_ptr<float>() + r * width;
    const float* g = grad.data_ptr<float>() + r * width;
    float* dx = of_x.data_ptr<float>() + r * width;
    const float scale = inverse_rms(row, width);
    float along = 0;
#pragma omp simd simdlen(16) reduction(+ : along)
    for (int64_t i = 0; i < width; i++) along += g[i] * w[i] * row[i];
    along *= scale * scale / width;
#pragma omp simd
    for (int64_t i = 0; i < width; i++) {
      dx[i] = scale * (g[i] * w[i] - row[i] * along);
      dw[i] += g[i] * row[i] * scale;
    }
  }
  return {of_x, of_weight};
}

}  // namespace

TORCH_LIBRARY(rmsnorm, library) {
  library.def("forward(Tensor x, Tensor weight) -> Tensor");
  library.def("backward(Tensor grad, Tensor x, Tensor weight) -> (Tensor, Tensor)");
}

TORCH_LIBRARY_IMPL(rmsnorm, CPU, library) {
  library.impl("forward", forward);
  library.impl("backward", backward);
}

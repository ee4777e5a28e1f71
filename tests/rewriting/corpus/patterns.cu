// What other programs' kernels do, beyond arithmetic.
#include <cuda_fp16.h>

#include <cassert>
#include <cstdio>

#define KERNEL(name) extern "C" __global__ void name(const float* xs, const float* ys, float* out)

/// Calls into the driver, whose return addresses must stay right.
KERNEL(printing) {
  const float x = xs[threadIdx.x] * 3 + ys[threadIdx.x];
  if (x > 1e30F) printf("%f\n", x);
  assert(x != 1e29F);
  out[threadIdx.x] = x * ys[threadIdx.x + 1] + xs[threadIdx.x + 1];
}

/// As quantised language models are run: blocks of 4-bit weights, a scale for each, and a sum over the warp.
KERNEL(quantised_row) {
  const int* weights = reinterpret_cast<const int*>(xs);
  const int* inputs = reinterpret_cast<const int*>(ys);
  float sum = 0;
  for (unsigned block = threadIdx.x; block < gridDim.y; block += warpSize) {
    int whole = 0;
    for (unsigned i = 0; i < 4; ++i) {
      whole = __dp4a(weights[5 * block + i] & 0x0f0f0f0f, inputs[9 * block + i], whole);
      whole = __dp4a(weights[5 * block + i] >> 4 & 0x0f0f0f0f, inputs[9 * block + i + 4], whole);
      whole = __dp4a(inputs[9 * block + i], 0x01010101, whole);
    }
    sum += __low2float(reinterpret_cast<const __half2*>(xs)[5 * block + 4]) * ys[9 * block + 8] * whole;
  }
  for (int lanes = 16; lanes > 0; lanes /= 2) sum += __shfl_xor_sync(~0U, sum, lanes);
  if (threadIdx.x == 0) atomicAdd(out + blockIdx.x, sum);
}

KERNEL(shared_tile) {
  __shared__ float4 a[64], b[64];
  float4 sum = {};
  for (unsigned step = 0; step < gridDim.y; ++step) {
    a[threadIdx.x] = reinterpret_cast<const float4*>(xs)[64 * step + threadIdx.x];
    b[threadIdx.x] = reinterpret_cast<const float4*>(ys)[64 * step + threadIdx.x];
    __syncthreads();
    for (unsigned k = 0; k < 8; ++k) {
      const float4 x = a[8 * k + threadIdx.x % 8], y = b[8 * k + threadIdx.x / 8];
      sum = {sum.x + x.x * y.y, sum.y + x.y * y.z, sum.z + x.z * y.w, sum.w + x.w * y.x};
    }
    __syncthreads();
  }
  reinterpret_cast<float4*>(out)[threadIdx.x] = sum;
}

/// It may have no more registers, and has too few.
extern "C" __global__ void __launch_bounds__(1024, 1) spilling(const float* xs, const float* ys, float* out) {
  float sums[72] = {};
  for (unsigned step = 0; step < gridDim.y; ++step) {
    for (unsigned i = 0; i < 72; ++i) sums[i] += xs[step + i % 9] * ys[threadIdx.x + step + i / 9];
  }
  for (unsigned i = 0; i < 72; ++i) out[1024 * i + threadIdx.x] = sums[i];
}

/// The same with DP4A.
extern "C" __global__ void __launch_bounds__(1024, 1) spilling_bytes(const int* xs, const int* ys, int* out) {
  int sums[72] = {};
  for (unsigned step = 0; step < gridDim.y; ++step) {
    for (unsigned i = 0; i < 72; ++i) sums[i] = __dp4a(xs[step + i % 9], ys[threadIdx.x + step + i / 9], sums[i]);
  }
  for (unsigned i = 0; i < 72; ++i) out[1024 * i + threadIdx.x] = sums[i];
}

"""python all_inputs.py STOCK REWRITTEN: runs the kernels of corpus/functions.cu from two images, and compares them.

One that has one argument gets all 2^32. One that has two gets as many pairs. It prints JSON: for each kernel, how many
results differ, the largest error, and the first argument that gave it.
"""

import json
import sys

import cupy
import numpy as np

CHUNK = 1 << 28
OWN = cupy.RawModule(
    code=r"""
extern "C" __global__ void fill(unsigned first, unsigned* xs, unsigned* ys) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x, x = xs[i] = first + i;
  unsigned y = (x ^ x >> 15) * 0x9e3779b9U;
  y = (y ^ y >> 13) * 0x85ebca6bU;
  // Of any size, of about the other's size, of ordinary size, and a small whole number
  const unsigned kinds[] = {y, x ^ (y & 0x83ffffff), 0x3d000000 + (y >> 6), __float_as_uint((int)y >> 24)};
  ys[i] = kinds[x % 4];
}

// CuPy compiles a plain conversion to one that flushes denormals.
__device__ double widened(float x) {
  double wide;
  asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(x));
  return wide;
}

extern "C" __global__ void compare(const unsigned* xs, const float* stock, const float* ours, float least,
                                   unsigned long long* found) {
  unsigned long long count = 0, worst = 0;
  for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < CHUNK; i += gridDim.x * blockDim.x) {
    const float right = stock[i], mine = ours[i];
    if (__float_as_uint(right) == __float_as_uint(mine)) continue;
    const float error = fabs(widened(mine) - widened(right)) / fmaxf(fabsf(right), least);
    worst = max(worst, (unsigned long long)min(__float_as_uint(error) & 0x7fffffff, 0x7f800000) << 32 | xs[i]);
    ++count;
  }
  if (count > 0) atomicAdd(found, count), atomicMax(found + 1, worst);
}""".replace("CHUNK", str(CHUNK))
)


def main(images, names):
    modules = [cupy.RawModule(path=image) for image in images]
    xs, ys, *results = (cupy.empty(CHUNK, np.float32) for _ in range(4))
    found, launch = cupy.zeros((len(names), 2), np.uint64), ((CHUNK // 256,), (256,))
    for first in range(0, 1 << 32, CHUNK):
        OWN.get_function("fill")(*launch, (np.uint32(first), xs, ys))
        for name, row in zip(names, found, strict=True):
            for module, result in zip(modules, results, strict=True):
                module.get_function(name)(*launch, (xs, ys, result))
            least = np.float32(1 if name.startswith("wave") else np.finfo(np.float32).tiny)
            OWN.get_function("compare")((2048,), (256,), (xs, *results, least, row))
    rows = zip(names, found.get(), strict=True)
    print(json.dumps({name: [int(row[0]), *row[1:].view(np.float32).tolist()[::-1]] for name, row in rows}))


if __name__ == "__main__":
    main(sys.argv[1:3], sys.argv[3:])

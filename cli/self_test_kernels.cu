// What the self-test runs, as it was compiled and as it is rewritten. The inputs are small whole numbers, so every
// product is exact, and only `witness` may give another result.
#define KERNEL(name) \
  extern "C" __global__ void __launch_bounds__(1024) name(const float* xs, const float* ys, float* out)

namespace {

__device__ unsigned thread() { return blockIdx.x * blockDim.x + threadIdx.x; }

__device__ __noinline__ float polynomial(float x, float y) { return fmaf(fmaf(x, 3, y), 5, -7); }

/// All threads take the same way, so its jump table is read through a uniform register.
__device__ float by_uniform_jump(unsigned way, float x, float y) {
  asm("{ ways: .branchtargets first, second, third; brx.idx.uni %1, ways;"
      "first: fma.rn.f32 %0, %0, %2, 0f40400000; bra.uni end;"
      "second: fma.rn.f32 %0, %0, %2, 0f40A00000; bra.uni end;"
      "third: abs.f32 %0, %0; end: }"
      : "+f"(x)
      : "r"(way), "f"(y));
  return x;
}

}  // namespace

/// It shows that the rewritten code is what runs.
KERNEL(witness) { out[thread()] = fmaf(xs[thread()], 0.1F, ys[thread()]); }

/// A loop that has hardly a register to spare, with loads under way.
KERNEL(tile) {
  constexpr int kSide = 6;
  float sums[kSide][kSide] = {};
#pragma unroll 2
  for (unsigned step = 0; step < 16; ++step) {
    float a[kSide], b[kSide];
    for (unsigned i = 0; i < kSide; ++i) {
      a[i] = xs[thread() ^ (kSide * step + i)];
      b[i] = ys[thread() ^ (kSide * step + i)];
    }
    for (int i = 0; i < kSide * kSide; ++i) sums[i / kSide][i % kSide] += a[i / kSide] * b[i % kSide];
  }
  unsigned digest = 0;
  for (int i = 0; i < kSide * kSide; ++i) digest = 31 * digest + __float_as_uint(sums[i / kSide][i % kSide]);
  out[thread()] = __uint_as_float(digest);
}

/// Calls, a jump table, and threads that part and meet again.
KERNEL(branches) {
  const float x = xs[thread()], y = ys[thread()];
  float sum = by_uniform_jump(gridDim.x % 3, fmaf(x, y, 1), ys[thread() ^ 1]);
#pragma unroll 1
  for (unsigned step = 0; step < 4 + thread() % 3; ++step) {
    const float z = xs[thread() ^ step];
    // clang-format off
    switch ((thread() + step) % 9) {
      case 0: sum = fmaf(z, y, sum); break;
      case 1: sum += polynomial(z, y); break;
      case 2: sum += floorf(z * 1e-38F / 3e-38F); break;
      case 3: sum += floorf(sqrtf(fabsf(z))); break;
      case 4: sum = fmaf(z, -2, sum) + fmodf(y, 5); break;
      case 5: sum += polynomial(y, x); break;
      case 6: sum = z > 0 ? fmaf(z, x, sum) : sum; break;
      case 7: sum += floorf(100 * sinf(z)); break;
      default: sum = fmaf(fabsf(z), ys[thread() ^ step], sum);
    }
    // clang-format on
  }
  out[thread()] = sum;
}

KERNEL(dot_products) {
  unsigned sum = thread();
#pragma unroll 2
  for (unsigned step = 0; step < 4; ++step) {
    const unsigned a = (__float_as_uint(xs[thread() ^ step]) + sum) * 0x9e3779b9U;
    const unsigned b = (__float_as_uint(ys[thread() ^ step]) + thread()) * 0x85ebca6bU;
    sum = __dp4a(a, b, sum) ^ __dp4a(static_cast<int>(a), static_cast<int>(b), 7);
    sum = __dp4a(a, 0x8101ff02U, sum);
    asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    asm("dp4a.s32.u32 %0, %0, %1, %2;" : "+r"(sum) : "r"(a), "r"(b));
    asm("dp4a.s32.s32 %0, %1, %0, %0;" : "+r"(sum) : "r"(b));
  }
  out[thread()] = __uint_as_float(sum);
}

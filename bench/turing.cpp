// Makes an H100 or H200 stand in for Turing, in a program that is linked with these three functions wrapped.
//
// Half of Hopper's HFMA2 go to a second pipe, as HFMA2.MMA. With those turned into plain ones, an HFMA2 leaves the next
// issue slot free, as on Turing. And no more blocks share an SM than Turing's would hold.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <map>

#include "kernels/device/runtime.hpp"
#include "rewrite/cubin.hpp"
#include "rewrite/fat_binary.hpp"
#include "rewrite/instruction.hpp"

namespace cmpshim::bench {
namespace {

using namespace rewrite;

constexpr int kTuringSharedBytes = 64 << 10;
constexpr int kTuringThreads = 1024;
constexpr int kTuringBlocks = 16;

/// As nvcc lays it out.
struct FatWrapper {
  int magic, version;
  const char* image;
  const void* name;
};

/// The two have the same operands, and the plain one is never the later with its result. One that loads a constant
/// stays, as Turing does that on another pipe.
std::string with_plain_hfma2(std::string bytes) {
  const Cubin cubin(bytes);
  for (const Elf64_Shdr& section : cubin.sections()) {
    if ((section.sh_flags & SHF_EXECINSTR) == 0) continue;
    for (std::uint64_t at = section.sh_offset; at < section.sh_offset + section.sh_size; at += sizeof(Instruction)) {
      auto instruction = read_at<Instruction>(bytes, at);
      if (instruction.opcode() != Opcode::hfma2_mma || instruction[kA] == kZero) continue;
      instruction.set(kOpcode, static_cast<std::uint64_t>(Opcode::hfma2));
      write_at(bytes, at, instruction);
    }
  }
  return bytes;
}

/// The dynamic shared memory that keeps a kernel to Turing's count of blocks.
int padding_for(const void* kernel, int threads) {
  constexpr int kHopperSharedBytes = 228 << 10;
  constexpr int kReservedForABlock = 1 << 10;
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel));
  const auto own = static_cast<int>(attributes.sharedSizeBytes);
  const int blocks = std::min({kTuringSharedBytes / std::max(own, 1), kTuringThreads / threads, kTuringBlocks});
  const int padding = kHopperSharedBytes / (blocks + 1) + kReservedForABlock - own;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, padding));
  return padding;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker gives these names
extern "C" {

void** __real___cudaRegisterFatBinary(const FatWrapper* wrapper);
decltype(cudaLaunchKernel) __real_cudaLaunchKernel;
decltype(cudaDeviceGetAttribute) __real_cudaDeviceGetAttribute;

void** __wrap___cudaRegisterFatBinary(const FatWrapper* wrapper) {
  FatWriter writer;
  for (const FatEntry& entry : entries_of({wrapper->image, fat_binary_size({wrapper->image, kFatHeaderSize})})) {
    if (entry.kind == FatEntry::Kind::cubin && entry.architecture == 90)
      writer.add(entry, with_plain_hfma2(entry.unpacked()));
  }
  auto* const lasting = new FatWrapper(*wrapper);
  lasting->image = (new std::string(std::move(writer).written()))->data();
  return __real___cudaRegisterFatBinary(lasting);
}

cudaError_t __wrap_cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments, std::size_t /*shared*/,
                                    cudaStream_t stream) {
  static std::map<std::pair<const void*, int>, int> paddings;
  const auto threads = static_cast<int>(block.x);
  const auto [padding, is_new] = paddings.try_emplace({kernel, threads});
  if (is_new) padding->second = padding_for(kernel, threads);
  return __real_cudaLaunchKernel(kernel, grid, block, arguments, padding->second, stream);
}

cudaError_t __wrap_cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  const cudaError_t error = __real_cudaDeviceGetAttribute(value, attribute, device);
  if (attribute == cudaDevAttrMaxSharedMemoryPerMultiprocessor) *value = kTuringSharedBytes;
  return error;
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

}  // namespace cmpshim::bench

#include "tests/support/tensor.hpp"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>

namespace cmpshim::test {
namespace {

constexpr unsigned char kNanByte = 0xff;

void encode(DType type, double value, unsigned char* to) {
  const auto put = [&](auto element) { std::memcpy(to, &element, sizeof element); };
  if (type == DType::f32) put(static_cast<float>(value));
  if (type == DType::f16) put(__double2half(value));
  if (type == DType::bf16) put(__double2bfloat16(value));
}

double decode(DType type, const unsigned char* from) {
  const auto get = [&](auto element) {
    std::memcpy(&element, from, sizeof element);
    return element;
  };
  if (type == DType::f32) return get(float{});
  return type == DType::f16 ? __half2float(get(__half_raw{})) : __bfloat162float(get(__nv_bfloat16_raw{}));
}

}  // namespace

Fill constant(double value) {
  return [=](auto, auto, Random&) { return value; };
}

Fill normal(double deviation, double mean) {
  return [=](auto, auto, Random& random) { return std::normal_distribution(mean, deviation)(random); };
}

Fill uniform(double low, double high) {
  return [=](auto, auto, Random& random) { return std::uniform_real_distribution(low, high)(random); };
}

Fill small_integers() {
  return [](auto, auto, Random& random) { return static_cast<double>(random() % 5) - 2; };
}

double rounded_to(DType type, double value) {
  std::array<unsigned char, 4> bytes{};
  encode(type, value, bytes.data());
  return decode(type, bytes.data());
}

/// f(row, col, byte offset)
template <class F>
void Tensor::for_each_element(F f) const {
  for (std::int64_t batch = 0; batch < extent_.batch; ++batch) {
    for (std::int64_t row = 0; row < extent_.rows; ++row) {
      for (std::int64_t col = 0; col < extent_.cols; ++col) {
        f(row, col, (offset_ + batch * strides_.batch + row * strides_.row + col * strides_.col) * size_of(type_));
      }
    }
  }
}

Tensor::Tensor(DType type, Extent extent, Strides strides, int offset, const Fill& fill, Random& random)
    : type_(type), extent_(extent), strides_(strides), offset_(offset) {
  if (strides.batch == 0) extent_.batch = 1;
  const std::int64_t last =
      (extent_.batch - 1) * strides.batch + (extent.rows - 1) * strides.row + (extent.cols - 1) * strides.col;
  image_.assign((offset + last + 1) * size_of(type), kNanByte);
  for_each_element([&](auto row, auto col, auto at) {
    encode(type, fill(row, col, random), &image_[at]);
    values_.push_back(decode(type, &image_[at]));
  });
  memory_ = allocate(image_.size());
  reset();

  std::vector<void*> pointers(extent.batch);
  for (std::int64_t i = 0; i < extent.batch; ++i)
    pointers[i] = static_cast<char*>(data()) + i * strides.batch * size_of(type);
  pointers_ = allocate(pointers.size() * sizeof(void*));
  copy(pointers_.get(), static_cast<const void*>(pointers.data()), pointers.size() * sizeof(void*));
}

void* Tensor::data() const { return static_cast<char*>(memory_.get()) + std::ptrdiff_t{offset_} * size_of(type_); }

void Tensor::reset() const { copy(memory_.get(), image_.data(), image_.size()); }

std::vector<double> Tensor::read() const {
  std::vector<unsigned char> now(image_.size());
  copy(now.data(), memory_.get(), now.size());
  std::vector<double> values;
  for_each_element([&](auto, auto, auto at) {
    values.push_back(decode(type_, &now[at]));
    std::fill_n(&now[at], size_of(type_), kNanByte);
  });
  EXPECT_EQ(std::ranges::count(now, kNanByte), std::ssize(now)) << "the padding was written to";
  return values;
}

}  // namespace cmpshim::test

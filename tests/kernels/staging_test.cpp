#include "kernels/core/staging.hpp"

#include <algorithm>
#include <cmath>

#include "tests/support/kernel_test.hpp"
#include "tests/support/tensor.hpp"

namespace cmpshim::test {
namespace {

using Staging = KernelTest;

TEST_F(Staging, CopiesBetweenTypesAndLayouts) {
  Random random(1);
  for (const auto& [from_type, to_type] : {std::pair(DType::f32, DType::f16), std::pair(DType::f16, DType::f32)}) {
    const Tensor from(from_type, {{3, 80}, {7, 241}, {77, 1}}, 1, normal(), random);
    const Tensor to(to_type, {{3, 7 * 79}, {7, 79}, {77, 1}}, 0, constant(0), random);
    ASSERT_EQ(copy_rows({77, 7, 3}, {from.data(), from_type, 241, 80}, {to.data(), to_type, 79, 7 * 79}, nullptr, {}),
              0);
    std::vector<double> expected = from.values();
    for (double& value : expected) value = rounded_to(to_type, value);
    EXPECT_EQ(to.read(), expected);
  }
}

TEST_F(Staging, EachRowIsScaledIntoRangeAndBackExactly) {
  constexpr std::array kSizes{1.0, 1e37, 1e-30, 7e4};
  constexpr int kRows = kSizes.size(), kCols = 1100;
  Random random(2);
  const auto fill = [&](std::int64_t row, std::int64_t col, Random& r) { return kSizes[row] * normal()(row, col, r); };
  const Tensor x(DType::f32, {{1, 0}, {kRows, kCols + 3}, {kCols, 1}}, 0, fill, random);
  const Buffer memory(sizeof(float) * 2 * kRows);
  auto* factors = reinterpret_cast<float*>(memory.data());
  const RowTensor rows{x.data(), DType::f32, kCols + 3};
  ASSERT_EQ(find_row_factors({kCols, kRows}, rows, factors, {}), 0);
  ASSERT_EQ(copy_rows({kCols, kRows}, rows, rows, factors, {}), 0);
  const std::vector<double> scaled = x.read();
  for (auto row = scaled.begin(); row != scaled.end(); row += kCols)
    EXPECT_EQ(std::ilogb(*std::ranges::max_element(row, row + kCols, {}, [](double v) { return std::abs(v); })), 9);
  ASSERT_EQ(copy_rows({kCols, kRows}, rows, rows, factors + kRows, {}), 0);
  EXPECT_EQ(x.read(), x.values());
  memory.expect_margins_intact();
}

}  // namespace
}  // namespace cmpshim::test

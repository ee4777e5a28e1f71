// What generic code needs to know of each operation.
#pragma once

#include "shim/hardware/rates.hpp"

namespace cmpshim {

struct OpTraits {
  bool only_in_pytorch = false;  ///< only the adapter makes such calls
  /// The bits of a FamilySet. The adapter tries our kernels if the card throttles one of them, or if there are none.
  unsigned long long vendor_relies_on = 0;

  /// Its sizes multiply to its multiply-adds, and the vendor's fp16-accumulate modes are among its candidates.
  bool is_matrix_product = false;
  /// `scratch_mb` limits its scratch, so that setting is part of a table's name. The scratch may come from our pool.
  bool uses_scratch_setting = false;
  bool has_worst_case = false;   ///< `balanced` bounds the error for any input
  bool has_projection = true;    ///< a projected time is fit to show
  bool loads_a_library = false;  ///< some of its candidates call a library of NVIDIA's
};

constexpr unsigned long long bit_of(Family family) { return 1ULL << index_of(family); }

constexpr OpTraits op_traits(Op op) {
  switch (op) {
    case Op::gemm:
      return {.vendor_relies_on = bit_of(Family::ffma),
              .is_matrix_product = true,
              .uses_scratch_setting = true,
              .has_worst_case = true};
    case Op::conv:
      return {.vendor_relies_on = bit_of(Family::ffma),
              .uses_scratch_setting = true,
              .has_worst_case = true,
              .loads_a_library = true};
    case Op::attention:
      return {.only_in_pytorch = true, .vendor_relies_on = bit_of(Family::ffma) | bit_of(Family::tensor)};
    case Op::norm:
    case Op::pointwise:
    case Op::softmax:
      return {.only_in_pytorch = true, .vendor_relies_on = bit_of(Family::ffma)};
    case Op::eigh:
      return {.only_in_pytorch = true, .has_projection = false, .loads_a_library = true};
  }
  return {};
}

}  // namespace cmpshim

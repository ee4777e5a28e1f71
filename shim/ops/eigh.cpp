#include "shim/ops/eigh.hpp"

namespace cmpshim {

double least_bytes(const EighCall& c) { return 2 * static_cast<double>(c.batch * c.n * c.n) * size_of(c.type); }

CallInfo info_of(const EighCall& c) {
  constexpr std::size_t kScratch = std::size_t{1} << 30;
  return {Op::eigh, c.type, c.type, VendorMath::f32, {c.n, c.n, c.n, c.batch}, c.stream, 0, kScratch};
}

Signature signature_of(const EighCall& c) {
  return {Op::eigh,
          c.type,
          {Trait::size("batch", c.batch), Trait::size("n", c.n), Trait::flag("vectors", c.wants_vectors)}};
}

/// It counts no instructions, so that only measurement can take a call from the vendor.
Work vendor_work(const EighCall& c, const Rates& /*rates*/) { return {{}, least_bytes(c)}; }

}  // namespace cmpshim

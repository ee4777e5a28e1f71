#include "shim/hardware/cards.hpp"

namespace cmpshim {
namespace {

struct Published {
  int compute_capability;
  int sms;
  double gigabytes_per_second;
  double ffma, fmul_fadd, hfma2, tensor, imma;  // TFLOPS
  bool has_free_dp2a;                           // false where nobody has tried
};

// Where nobody has published a figure, it follows from the chip's clock and the stated ratio.
constexpr std::array<Published, kCount<Card>> kPublished{{
    {75, 36, 460, 8.9, 4.45, 17.7, 1.13, 2.3, false},
    {75, 56, 504, 0.43, 6.7, 26.9, 3.3, 6, true},
    {86, 30, 608, 0.33, 5.35, 10.7, 1.3, 2.6, false},
    {86, 50, 760, 0.72, 0.36, 18, 2.9, 5.8, true},
    {80, 70, 1400, 0.39, 6.3, 25, 6.3, 12.6, true},
}};

}  // namespace

Rates published_rates(Card card) {
  const Published& p = kPublished[index_of(card)];
  const double per_sm = 1e12 / p.sms;
  Rates rates{{}, {}, p.gigabytes_per_second * 1e9, p.sms, p.compute_capability};
  rates.per_sm[Family::ffma] = p.ffma / 2 * per_sm;
  rates.per_sm[Family::fmul_fadd] = p.fmul_fadd * per_sm;
  rates.per_sm[Family::hfma2] = p.hfma2 / 4 * per_sm;
  rates.per_sm[Family::hfma2_mma] = rates.per_sm[Family::hfma2];
  rates.per_sm[Family::tensor] = p.tensor / 2 * per_sm;
  // The conversions are unpublished, and taken as a healthy chip's.
  rates.per_sm[Family::widen] = rates.per_sm[Family::hfma2];
  rates.per_sm[Family::narrow] = rates.per_sm[Family::hfma2] / (p.compute_capability == 75 ? 8 : 2);
  // A healthy chip issues as many dot products as HFMA2.
  rates.per_sm[Family::dp4a] = rates.per_sm[Family::hfma2] / 32;
  rates.per_sm[Family::dp2a] = rates.per_sm[p.has_free_dp2a ? Family::hfma2 : Family::dp4a];
  rates.per_sm[Family::imma] = p.imma / 2 * per_sm;

  rates.throttled = families({Family::tensor, Family::dp4a, Family::imma});
  rates.throttled[index_of(Family::dp2a)] = !p.has_free_dp2a;
  rates.throttled[index_of(Family::ffma)] = card != Card::cmp40hx;
  rates.throttled[index_of(Family::fmul_fadd)] = card == Card::cmp90hx;
  return rates;
}

}  // namespace cmpshim

// For each "TYPE M N K" on its command line, prints what a CMP 50HX's published rates would choose, and the projected
// microseconds of the vendor and of that choice. It needs no GPU.
#include "kernels/candidates.hpp"
#include "shim/dispatch/selection.hpp"
#include "shim/util/text.hpp"

int main(int argc, char** argv) try {
  using namespace cmpshim;
  Config config;
  config.assume_card = Card::cmp50hx;
  const Rates card = published_rates(Card::cmp50hx);
  const std::vector<Candidate> candidates = all_candidates();
  const SelectionContext selection(config, candidates, {"CMP 50HX", 0, card.compute_capability, card.sms},
                                   [&] { return card; });
  for (int i = 1; i + 3 < argc; i += 4) {
    const Call call = packed_gemm(parse_name<DType>(argv[i]), std::stoll(argv[i + 1]), std::stoll(argv[i + 2]),
                                  std::stoll(argv[i + 3]));
    const Candidate* choice = decide(selection, make_request(selection, call), nullptr).candidate;
    const Work vendor = vendor_work(call, card);
    fmt::print("{} {} {}\n", name_of(choice), 1e6 * predicted_seconds(vendor, card),
               1e6 * predicted_seconds(choice == nullptr ? vendor : choice->work(call, card.multiprocessors()), card));
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

// What the core library exports to the preload: an entry for each symbol, which gives the arguments their types.
#include <algorithm>

#include "interpose/cublas/cublas.hpp"
#include "interpose/cublaslt/cublaslt.hpp"
#include "interpose/cudnn/cudnn.hpp"
#include "interpose/driver/decoders.hpp"
#include "interpose/ggml/hooks.hpp"
#include "interpose/raw_args.hpp"

namespace cmpshim {
namespace {

/// A pointer to writable data, or to an array of such pointers.
template <class T>
constexpr bool is_output() {
  using Pointee = std::remove_pointer_t<T>;
  if constexpr (std::is_pointer_v<Pointee>) return is_output<std::remove_const_t<Pointee>>();
  return std::is_pointer_v<T> && !std::is_const_v<Pointee> && !std::is_same_v<T, cublasHandle_t>;
}

template <auto Decoder>
struct Entry;

template <class Gathered, class... Parameters, Gathered (*Decoder)(Parameters...)>
struct Entry<Decoder> {
  template <class Status>
  static Status returned_by(Status (*prototype)(Parameters...));
  static constexpr std::size_t kArity = sizeof...(Parameters);

  [[gnu::hot]] static int enter(const InterceptedCall& intercepted) {
    const Gathered gathered = gather(Decoder, intercepted.arguments);
    if constexpr (std::is_same_v<Gathered, cublas::Arguments>) {
      constexpr std::array kIsOutput{is_output<Parameters>()...};
      static_assert(std::ranges::count(kIsOutput, true) == 1);
      constexpr auto kOutput = static_cast<std::size_t>(std::ranges::find(kIsOutput, true) - kIsOutput.begin());
      return intercept(intercepted, gathered, {kOutput, kArity});
    } else {
      return intercept(intercepted, gathered);
    }
  }
};

// Neither a decoder's parameters nor a row's count can differ from the vendor's header.
#define CHECK_PROTOTYPE(library, name, arity, ...)                                    \
  static_assert(Entry<__VA_ARGS__>::kArity == (arity) && (arity) <= kMostArguments && \
                sizeof(Entry<__VA_ARGS__>::returned_by(&::name)) == sizeof(int));
CMPSHIM_CORE_SYMBOLS(CHECK_PROTOTYPE)

}  // namespace

#define ENTRY(library, name, arity, ...) Entry<__VA_ARGS__>::enter,
extern "C" [[gnu::visibility("default")]] const CoreEntries cmpshim_core_entries{
    kCoreAbi, {CMPSHIM_CORE_SYMBOLS(ENTRY)}, driver::rewrites, ggml::hook};

}  // namespace cmpshim

// Puts our functions in the place of ggml's. No hook may have a destructor or a handler around the call that it passes
// on: while Ollama measures, it throws through them, with another copy of the C++ runtime than ours.
#include "interpose/ggml/hooks.hpp"

#include <dlfcn.h>

#include <cstdio>

#include "interpose/callers.hpp"
#include "interpose/ggml/steer.hpp"
#include "interpose/ggml/workspace.hpp"
#include "interpose/process.hpp"

namespace cmpshim::ggml {
namespace {

Api own;  ///< it is complete before any hook is in place

namespace hooks {

void queue_sum(Pool* pool, const float* terms, float* total, std::int64_t count, Stream stream) {
  if (!Workspace::intercept_sum(pool, stream)) own.queue_sum(pool, terms, total, count, stream);
}

void delete_pool(Pool* pool) {
  Workspace::forget(pool);
  own.delete_pool(pool);
}

void multiply(Backend* backend, const Tensor* weights, const Tensor* tokens, const Tensor* experts, Tensor* out) {
  if (!take_product(own, *backend, {weights, tokens, experts, out, false}))
    own.multiply(backend, weights, tokens, experts, out);
}

void multiply_fused(Backend* backend, const Tensor* weights, const Tensor* tokens, const Tensor* experts, Tensor* out,
                    const void* fusion) {
  if (!take_product(own, *backend, {weights, tokens, experts, out, fusion != nullptr}))
    own.multiply_fused(backend, weights, tokens, experts, out, fusion);
}

/// We can take the two products of a gated layer only one at a time.
bool should_fuse(Type type, int precision, std::int64_t rows, std::int64_t tokens, std::int64_t matrices, int device) {
  return own.should_fuse(type, precision, rows, tokens, matrices, device) &&
         !(matrices == 1 && expects_to_take_product(own, {device}, type, rows, tokens));
}

void attend(Backend* backend, Tensor* out) {
  if (const Operation rest = steer_attention(own, *backend, *out)) rest(backend, out);
}

}  // namespace hooks

/// Forks of ggml keep its names, but have other members. A build may lengthen the name that follows all that we use.
bool has_our_tensor(const Api& api) {
  constexpr std::size_t kHeaderBytes = 32;
  char byte = 0;
  // The second is room for a longer one.
  const Tensor samples[2] = {{.sizes = {2, 3, 5, 7}, .data = &byte}};
  const std::size_t bytes = api.tensor_overhead() - kHeaderBytes;
  return bytes >= sizeof(Tensor) && bytes <= sizeof samples && api.data_of(samples) == &byte &&
         api.elements_of(samples) == 2 * 3 * 5 * 7;
}

/// A function that ggml calls directly cannot be hooked, and so stays null.
std::optional<Api> api_of(const LoadedObject& object, void* handle) {
  Api api;
#define FIND(member, Result, parameters, symbol) \
  api.member = reinterpret_cast<decltype(api.member)>(dlsym(handle, symbol));
#define REQUIRE(member, ...) \
  if (api.member == nullptr) return std::nullopt;
#define FIND_IF_NAMED(member, Result, parameters, symbol) \
  if (!reference.is_import && std::strcmp(reference.name, symbol) == 0) FIND(member, , , symbol)
  CMPSHIM_GGML_FUNCTIONS(FIND)
  CMPSHIM_GGML_FUNCTIONS(REQUIRE)
  object.for_each_reference([&](const LoadedObject::Reference& reference) { CMPSHIM_GGML_HOOKS(FIND_IF_NAMED) });
  REQUIRE(queue_sum)
  REQUIRE(delete_pool)
#undef FIND
#undef REQUIRE
#undef FIND_IF_NAMED
  const auto* vtable = static_cast<const void* const*>(dlsym(handle, "_ZTV18ggml_cuda_pool_vmm"));
  if (vtable == nullptr || !has_our_tensor(api)) return std::nullopt;
  api.pool_methods = vtable + 2;  // past the offset and the type's description
  if (dlsym(handle, kAfterSafeVectors) != nullptr) {
    std::ranges::transform(kVectorHeads, api.attend_by_vectors.begin(), [&](int size) {
      char symbol[2 * sizeof kVectorSymbol]{};
      std::snprintf(symbol, sizeof symbol, kVectorSymbol, size);
      return reinterpret_cast<Operation>(dlsym(handle, symbol));
    });
  }
  api.is_measuring = static_cast<const bool*>(dlsym(handle, "reserving_graph"));
  return api;
}

}  // namespace

// The preload calls this from one thread at a time.
void hook(const LoadedObject& object, void* handle) noexcept {
  static bool is_hooked = false;
  const void* entry = is_hooked ? nullptr : dlsym(handle, "ggml_backend_cuda_init");
  Process* process = entry == nullptr ? nullptr : Process::get();
  if (process == nullptr) return;
  const std::string_view file = file_holding(entry);
  if (file != file_holding(object.dynamic)) return;  // it only links to the back end
  const std::optional<Api> api = api_of(object, handle);
  note_version(api.value_or(Api()), process->session().report.ggml);
  if (!api) return;

  is_hooked = true;
  own = *api;
  dlopen(file.data(), RTLD_LAZY | RTLD_NOLOAD);  // NOLINT(bugprone-suspicious-stringview-data-usage): the loader's own
#define REDIRECT(member, Result, parameters, symbol)                     \
  if (own.member != nullptr && std::strcmp(reference.name, symbol) == 0) \
    object.redirect(reference, reinterpret_cast<void*>(decltype(own.member){hooks::member}));
  object.for_each_reference([&](const LoadedObject::Reference& reference) { CMPSHIM_GGML_HOOKS(REDIRECT) });
#undef REDIRECT
}

}  // namespace cmpshim::ggml

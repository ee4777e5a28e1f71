#include "interpose/driver/loader.hpp"

#include <gnu/libc-version.h>
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <thread>

#include "interpose/callers.hpp"
#include "interpose/raw_args.hpp"
#include "rewrite/cubin.hpp"

namespace cmpshim::driver {
namespace {

using rewrite::Bytes;
using rewrite::NotUnderstood;
using rewrite::require;

/// What the CUDA runtime passes for a fat binary.
struct Wrapper {
  std::uint32_t magic = 0x466243b1;
  std::uint32_t version = 1;
  const char* fat_binary = nullptr;
  const void* parts_before_linking = nullptr;
};

/// A header may claim more than there is.
Bytes mapped(const char* start, std::uint64_t size) {
  const std::size_t before = reinterpret_cast<std::uintptr_t>(start) % static_cast<std::size_t>(getpagesize());
  require(msync(const_cast<char*>(start - before), before + size, MS_ASYNC) == 0, Skip::damaged, "it is cut short");
  return {start, size};
}

/// No magic number holds a zero, and text may end at any byte.
Bytes magic_at(const char* start) { return {start, strnlen(start, sizeof(Wrapper::magic))}; }

std::optional<Wrapper> wrapper_at(const void* image) {
  const char* start = static_cast<const char*>(image);
  if (start == nullptr || magic_at(start) != rewrite::bytes_of(Wrapper().magic)) return std::nullopt;
  const auto wrapper = rewrite::read_at<Wrapper>(mapped(start, sizeof(Wrapper)), 0);
  require((wrapper.version == 1 || wrapper.version == 2) && wrapper.fat_binary != nullptr, Skip::format,
          "a wrapper of a new version");
  return wrapper;
}

Bytes image_at(const char* start) {
  if (rewrite::is_fat_binary(magic_at(start)))
    return mapped(start, rewrite::fat_binary_size(mapped(start, rewrite::kFatHeaderSize)));
  return rewrite::is_cubin(magic_at(start)) ? mapped(start, rewrite::cubin_size(mapped(start, sizeof(Elf64_Ehdr))))
                                            : start;
}

std::size_t arity_of(Symbol symbol) {
#define ARITY(library, name, arity, ...) arity,
  constexpr std::size_t kArities[] = {CMPSHIM_SYMBOLS(ARITY)};
  return kArities[index_of(symbol)];
}

bool only_asks_for_a_log(CUjit_option option) {
  return (option >= CU_JIT_WALL_TIME && option <= CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES) || option == CU_JIT_LOG_VERBOSE;
}

/// A library's constructor may be loading the module. Before glibc 2.35, a new thread would wait for that to end.
std::size_t usable_threads() {
  return strverscmp(gnu_get_libc_version(), "2.35") < 0 ? 1 : std::clamp(std::thread::hardware_concurrency(), 1U, 4U);
}

/// Nothing if it cannot be read. The driver will then say why.
std::optional<std::string> contents_of(const char* file) {
  try {
    return read_file(file, rewrite::kLargestFile);
  } catch (const FileError&) {
    return std::nullopt;
  }
}

}  // namespace

Loader::Loader(const Api& api, const Config& config, Log& log)
    : config_(config),
      log_(log),
      api_(api),
      cache_(config.cache_dir.empty() ? "" : config.cache_dir / rewrite::kCacheFolder),
      rules_{config.rewrite_exempt,
             [&log](std::string_view kernel, const NotUnderstood& why) {
               log.note(LogLevel::debug, "{} is not rewritten: {}", kernel.empty() ? "a module" : kernel, why.what());
             },
             usable_threads()} {
  const char* forced = secure_getenv("CUDA_FORCE_PTX_JIT");
  if (forced != nullptr && forced == std::string_view("1"))
    throw DeviceError("no kernel is rewritten, since CUDA_FORCE_PTX_JIT makes the driver ignore machine code");
}

Loader::Outcome Loader::load(const InterceptedCall& intercepted, const Load& load) noexcept {
  const auto start = std::chrono::steady_clock::now();
  Outcome outcome;
  Substitute substitute;
  try {
    try {
      substitute = substitute_for(intercepted, load, outcome.counts);
    } catch (const NotUnderstood& why) {
      outcome.counts += RewriteCounts::of_one(why.reason);
      rules_.on_skip("", why);
    }
  } catch (const std::exception& error) {
    log_.warn_of(error);
  }
  outcome.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();

  if (substitute.bytes != nullptr) {
    RawArgs words{};
    std::copy_n(intercepted.arguments, arity_of(load.from_memory), words.begin());
    words[1] = to_word(substitute.pointer);
    outcome.status = intercepted.forward(intercepted.copy, load.from_memory, words.data());
    if (outcome.status != CUDA_SUCCESS) substitute.counts = RewriteCounts::of_one(Skip::refused);
  }
  if (substitute.bytes == nullptr || outcome.status != CUDA_SUCCESS) outcome.status = intercepted.pass_on();
  if (outcome.status == CUDA_SUCCESS) outcome.counts += substitute.counts;
  return outcome;
}

Loader::Substitute Loader::substitute_for(const InterceptedCall& intercepted, const Load& load,
                                          RewriteCounts& skipped) {
  // Our own kernels hold FFMA only where they mean to, and the probe must find the throttle.
  const std::string_view holder = load.file != nullptr ? load.file : file_holding(load.image);
  if ((load.image == nullptr && load.file == nullptr) || holder == own_file()) return {};

  std::vector<rewrite::Target> targets;
  for (const Cards::Card& card : cards_.in_use(load.is_for_all_cards)) {
    targets.push_back(card.target);
    if (card.lacks_self_test) skipped = RewriteCounts::of_one(Skip::self_test);
  }
  if (std::ranges::none_of(targets, [](const rewrite::Target& target) { return target.replacements.any(); })) return {};
  for (const std::string_view file : {holder, file_holding(intercepted.caller)}) {
    require(!rewrite::is_exempt(file.substr(file.rfind('/') + 1), rules_.exempt), Skip::exempt,
            "rewrite_exempt names its library");
  }

  const std::optional<std::string> read = load.file == nullptr ? std::nullopt : contents_of(load.file);
  if (load.file != nullptr && !read) return {};
  const std::optional<Wrapper> wrapper = wrapper_at(load.image);
  const Bytes image = read ? *read : image_at(wrapper ? wrapper->fat_binary : static_cast<const char*>(load.image));
  const rewrite::ImagePlan plan(image, targets);
  skipped += plan.skipped();
  if (!plan.has_work()) return {};

  const rewrite::Stored stored = rewritten(plan, load);
  log_.note(LogLevel::debug, "a module of {} bytes from {}: {} kernels rewritten", image.size(),
            holder.empty() ? "memory" : holder, stored.counts.kernels);
  if (stored.image == nullptr) return {.counts = stored.counts};
  Substitute substitute{stored.image, &stored.image->front(), stored.counts};
  if (wrapper) {
    struct Wrapped {
      Wrapper wrapper;
      SharedBytes bytes;
    };
    const auto wrapped = std::make_shared<Wrapped>(Wrapped{*wrapper, stored.image});
    wrapped->wrapper.fat_binary = stored.image->data();
    substitute = {part_of(wrapped, *stored.image), &wrapped->wrapper, stored.counts};
  }
  if (load.must_last || wrapper) keep(substitute, load.image);
  return substitute;
}

/// For good, since we do not see a library being unloaded. One that is loaded again takes no more room.
void Loader::keep(Substitute& substitute, const void* original) {
  const std::lock_guard lock(mutex_);
  for (auto [kept, end] = lasting_.equal_range(original); kept != end; ++kept) {
    if (*kept->second.bytes != *substitute.bytes) continue;
    substitute = {kept->second.bytes, kept->second.pointer, substitute.counts};
    return;
  }
  lasting_.emplace(original, substitute);
}

rewrite::Stored Loader::rewritten(const rewrite::ImagePlan& plan, const Load& load) {
  require(!plan.compiles() || std::ranges::all_of(load.compiler_options, only_asks_for_a_log), Skip::ptx,
          "its PTX comes with options for the compiler");
  const std::string key = plan.key(rules_, api_.version());
  if (std::optional<rewrite::Stored> found = cache_.find(key)) {
    found->counts.cached = found->counts.modules;
    return *found;
  }
  rewrite::Rewritten result =
      plan.carry_out(rules_, [&](const std::string& ptx, int architecture) { return compile(ptx, architecture); });
  try {
    cache_.store(key, result);
    // The file's pages, unlike the heap's, cost nothing until they are read.
    if (std::optional<rewrite::Stored> found = cache_.find(key)) return *found;
  } catch (const FileError& error) {
    log_.warn(fmt::format("{}: {}; rewritten kernels are not kept", config_.cache_dir.string(), error.what()));
  }
  if (!result.image) return {nullptr, result.counts};
  const auto image = std::make_shared<const std::string>(std::move(*result.image));
  return {part_of(image, *image), result.counts};
}

std::string Loader::compile(const std::string& ptx, int architecture) const {
  const auto check = [&](CUresult result) {
    if (result != CUDA_SUCCESS) throw NotUnderstood(Skip::ptx, "the driver's linker says: " + api_.describe(result));
  };
  CUjit_option option = CU_JIT_TARGET;
  void* value = from_word<void*>(architecture);
  CUlinkState state = nullptr;
  check(api_.cuLinkCreate(1, &option, &value, &state));
  const std::unique_ptr<CUlinkState_st, decltype(api_.cuLinkDestroy)> owner(state, api_.cuLinkDestroy);
  check(api_.cuLinkAddData(state, CU_JIT_INPUT_PTX, const_cast<char*>(ptx.c_str()), std::strlen(ptx.c_str()) + 1, "", 0,
                           nullptr, nullptr));
  void* cubin = nullptr;
  std::size_t size = 0;
  check(api_.cuLinkComplete(state, &cubin, &size));
  return {static_cast<const char*>(cubin), size};
}

}  // namespace cmpshim::driver

#include "cli/install.hpp"

#include <dlfcn.h>

#include "cli/commands.hpp"
#include "cli/env_file.hpp"
#include "cli/output.hpp"
#include "interpose/core_abi.hpp"
#include "shim/util/text.hpp"

namespace cmpshim::cli {
namespace {

constexpr const char* kPreloadName = "libcmpshim.so";

std::string systemd_quoted(std::string_view text) {
  std::string result = "\"";
  for (const char c : text) {
    if (static_cast<unsigned char>(c) < ' ') {
      result += fmt::format("\\x{:02x}", static_cast<int>(c));
    } else {
      result.append(c == '%' ? "%" : c == '"' || c == '\\' ? "\\" : "").push_back(c);
    }
  }
  return result + '"';
}

/// The outermost folder on the way that other users cannot enter. Empty if there is none.
std::filesystem::path closed_to_others(const std::filesystem::path& folder) {
  using std::filesystem::perms;
  std::filesystem::path way;
  for (const std::filesystem::path& part : folder) {
    way /= part;
    if ((status(way).permissions() & perms::others_exec) == perms::none) return way;
  }
  return {};
}

}  // namespace

std::filesystem::path install_folder() { return std::filesystem::canonical("/proc/self/exe").parent_path(); }

const CoreServices& core() {
  const std::string path = install_folder() / kCoreFile;
  void* library = dlopen(path.c_str(), RTLD_LAZY);
  if (library == nullptr) throw std::runtime_error(fmt::format("{}; install cmpshim again", dlerror()));
  const auto* services = static_cast<const CoreServices*>(dlsym(library, "cmpshim_core_services"));
  if (services == nullptr || services->abi != kServicesAbi)
    throw std::runtime_error(path + " is from another build; install cmpshim again");
  return *services;
}

Variables preload_variables() {
  const std::string folder = install_folder();
  const std::string library = install_folder() / kPreloadName;
  if (!std::filesystem::exists(library)) throw std::runtime_error(library + " is missing; install cmpshim again");
  if (folder.find_first_of(":;") != std::string::npos) {
    throw std::runtime_error("the loader cannot preload from " + folder +
                             ", which holds a colon or a semicolon; move it");
  }
  if (folder.find(' ') == std::string::npos) return {{"LD_PRELOAD", library}};
  return {{"LD_LIBRARY_PATH", folder}, {"LD_PRELOAD", kPreloadName}};
}

Variables with_preload() {
  Variables variables = preload_variables();
  for (auto& [name, value] : variables) {
    const char* held = std::getenv(name.c_str());
    const std::string own = value;
    for (const std::string& entry : split(held == nullptr ? "" : held, name == "LD_PRELOAD" ? ": " : ":")) {
      // AddressSanitizer's runtime refuses any place but the first.
      if (std::filesystem::path(entry).filename().string().starts_with("libasan")) {
        value.insert(0, entry + ":");
      } else if (entry != own && std::filesystem::path(entry).filename() != kPreloadName) {
        value.append(":").append(entry);
      }
    }
  }
  return variables;
}

std::string shell_quoted(const std::string& text) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("/._-+:@").find(c) != std::string::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return text;
  std::string result = "'";
  for (const char c : text) result += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return result + "'";
}

std::string shell_assignments(const Variables& variables) {
  std::string words;
  for (const auto& [name, value] : variables)
    words += fmt::format("{}{}={}", words.empty() ? "" : " ", name, shell_quoted(value));
  return words;
}

int print_environment(const Options& options) {
  if (options.json) return print_json(with_preload());
  fmt::print("export {}\n", shell_assignments(with_preload()));
  return 0;
}

int print_drop_in(const Options& options) {
  std::string unit = options.words.front();
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view(":_.@-\\").find(c) != std::string::npos;
  };
  if (unit.empty() || !std::ranges::all_of(unit, is_allowed))
    throw BadValue(quote(unit) + " is not a unit's name, such as comfyui.service");
  if (!unit.ends_with(".service")) unit += ".service";
  const std::string path = "/etc/systemd/system/" + unit + ".d/cmpshim.conf";

  std::string text = fmt::format("# Save this as {}, and then:\n#   systemctl daemon-reload && systemctl restart {}\n",
                                 path, shell_quoted(unit));
  text += "# These variables replace the unit's own of the same names; add its values after a colon.\n[Service]\n";
  for (const auto& [name, value] : preload_variables())
    text += fmt::format("Environment={}\n", systemd_quoted(fmt::format("{}={}", name, value)));
  text += fmt::format("EnvironmentFile=-{}\nCacheDirectory=cmpshim\n", kServiceEnvFile);
  if (const std::filesystem::path closed = closed_to_others(install_folder()); !closed.empty()) {
    fmt::print(
        stderr,
        "cmpshim: warning: other users cannot enter {}. A service that has its own user, as Ollama's does, would "
        "run without cmpshim. Install cmpshim for the whole system, or under /opt\n",
        printable(closed));
  }
  if (options.json) return print_json({{"path", path}, {"text", text}});
  fmt::print("{}", text);
  return 0;
}

}  // namespace cmpshim::cli

#include "cli/replay.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "cli/child.hpp"
#include "shim/util/files.hpp"
#include "shim/util/text.hpp"

namespace cmpshim::cli {
namespace {

constexpr auto kPresets = names("sdxl", "anima", "flux", "wan", "llm", "lora", "benchmark");

/// The GPU of this number, as CUDA_VISIBLE_DEVICES names it.
std::string visible_name(int ordinal) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  const std::vector<std::string> entries = split(visible == nullptr ? "" : visible, ",");
  return ordinal < std::ssize(entries) ? entries[ordinal] : std::to_string(ordinal);
}

class Replayer {
 public:
  Replayer(const std::string& python, const Json& request, const Variables& variables) {
    const int input = memfd_create("request", MFD_CLOEXEC);
    std::array<int, 2> ends{};
    if (input < 0 || !write_all(input, request.dump()) || lseek(input, 0, SEEK_SET) != 0 ||
        pipe2(ends.data(), O_CLOEXEC) != 0) {
      throw std::system_error(errno, std::generic_category(), "cannot start " + python);
    }
    // The working folder leaves the path, so that nothing is imported from it.
    const char* start =
        "import sys; sys.path[:] = [sys.argv[1], *filter(None, sys.path)]; from cmpshim._tune.__main__ import main; "
        "main()";
    child_ = start_child({python, "-c", start, install_folder() / "python"}, variables, [&] {
      dup2(input, STDIN_FILENO);
      dup2(ends[1], STDOUT_FILENO);
    });
    close(input);
    close(ends[1]);
    answers_ = fdopen(ends[0], "r");
  }

  Replayer(const Replayer&) = delete;
  Replayer& operator=(const Replayer&) = delete;

  /// Every tuning result is in the table by the time of its answer.
  ~Replayer() {
    kill(child_, SIGKILL);
    waitpid(child_, nullptr, 0);
    std::fclose(answers_);
  }

  /// Nothing at the end. It passes over what a start-up file may have printed.
  std::optional<Json> next() {
    std::string line;
    for (int c = std::fgetc(answers_); c != EOF; c = std::fgetc(answers_)) {
      line += static_cast<char>(c);
      if (c != '\n') continue;
      if (Json answer = Json::parse(std::exchange(line, ""), nullptr, false); answer.is_object()) return answer;
    }
    return std::nullopt;
  }

 private:
  pid_t child_;
  std::FILE* answers_;
};

}  // namespace

std::vector<Workload> read_preset(const std::string& preset, int compute_capability, const std::string& dtype) {
  const bool is_known = std::ranges::count(kPresets, folded(preset)) > 0;
  if (!is_known && !std::filesystem::is_regular_file(preset)) {
    throw BadValue(fmt::format("{} is neither a file nor one of {} ({})", quote(preset), fmt::join(kPresets, ", "),
                               nearest_of(preset, kPresets)));
  }
  const std::string path =
      is_known ? (install_folder() / "python/cmpshim/presets" / (folded(preset) + ".csv")).string() : preset;
  return parse_preset(read_named_file(path, kPresetSizeLimit), path, compute_capability, dtype);
}

Json replay(const Options& options, const std::vector<std::string>& problems, Variables variables,
            const Listener& listen) {
  const std::string python = options.python.empty() ? "python3" : options.python;
  if (!problems.empty()) variables.merge(with_preload());
  variables["CUDA_VISIBLE_DEVICES"] = visible_name(options.device);
  Replayer replayer(python,
                    {{"problems", problems},
                     {"cublas", options.cublas.empty() ? "" : std::filesystem::absolute(options.cublas).string()}},
                    variables);
  const std::optional<Json> about = replayer.next();
  if (!about) throw std::runtime_error(python + " did not answer; name a Python of 3.10 or later with --python");
  const Progress progress(problems.size());
  for (std::size_t i = 0; i < problems.size(); ++i) {
    progress.show(i, problems[i]);
    const std::optional<Json> answer = replayer.next();
    if (!answer) throw std::runtime_error(fmt::format("{} ended while it ran {}", python, problems[i]));
    if (!listen(i, *answer)) break;
  }
  return *about;
}

}  // namespace cmpshim::cli

#include "cli/child.hpp"

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "shim/util/output_of.hpp"
#include "shim/util/text.hpp"

namespace cmpshim::cli {

pid_t start_child(const std::vector<std::string>& command, const Variables& changes,
                  const std::function<void()>& prepare) {
  const std::vector<char*> arguments = pointers_to(command);
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start " + command.front());
  if (child > 0) return child;

  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (const auto& [name, value] : changes) setenv(name.c_str(), value.c_str(), 1);
  prepare();
  execvp(arguments.front(), arguments.data());
  const int error = errno;
  std::fprintf(stderr, "cmpshim: cannot run %s: %s\n", arguments.front(), std::strerror(error));
  _exit(error == ENOENT ? 127 : 126);
}

bool leave_working_folder_out_of_searches() {
  bool found = false;
  for (const std::string name : {"PATH", "PYTHONPATH", "LD_LIBRARY_PATH"}) {
    const char* held = std::getenv(name.c_str());
    if (held == nullptr) continue;
    std::vector<std::string> folders = split(held, name == "LD_LIBRARY_PATH" ? ":;" : ":");
    std::erase_if(folders, [](const std::string& folder) { return folder == "." || folder == "./"; });
    const std::string kept = fmt::format("{}", fmt::join(folders, ":"));
    found = found || kept != held;
    if (kept.empty()) {
      unsetenv(name.c_str());
    } else {
      setenv(name.c_str(), kept.c_str(), 1);
    }
  }
  return found;
}

void restart_without_working_folder(char** arguments) {
  if (!leave_working_folder_out_of_searches()) return;
  const std::filesystem::path self = std::filesystem::canonical("/proc/self/exe");
  execv(self.c_str(), arguments);
  throw std::system_error(errno, std::generic_category(), "cannot run " + self.string());
}

TemporaryFolder::TemporaryFolder() {
  std::error_code unusable;
  const std::filesystem::path named = std::filesystem::temp_directory_path(unusable);
  std::string pattern = (unusable ? "/tmp" : std::filesystem::absolute(named)) / "cmpshim-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr)
    throw std::system_error(errno, std::generic_category(), "cannot make " + pattern);
  path = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

}  // namespace cmpshim::cli

#include "cli/child.hpp"

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

namespace cmpshim::cli {

pid_t start_child(const std::vector<std::string>& command, const Variables& changes,
                  const std::function<void()>& prepare) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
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

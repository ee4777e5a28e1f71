#include "shim/util/output_of.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <system_error>

#include "shim/util/shutdown.hpp"

namespace cmpshim {

std::vector<char*> pointers_to(const std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(),
                         [](const std::string& word) { return const_cast<char*>(word.c_str()); });
  return pointers;
}

std::optional<std::string> output_of(const std::vector<std::string>& command,
                                     const std::map<std::string, std::string>& changes, double most_seconds) {
  constexpr std::size_t kLongestOutput = 4096;
  std::vector<std::string> variables;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (!changes.contains(std::string(text.substr(0, text.find('='))))) variables.emplace_back(text);
  }
  for (const auto& [name, value] : changes) variables.emplace_back(name).append("=").append(value);
  const std::vector<char*> arguments = pointers_to(command), environment = pointers_to(variables);
  std::string output(kLongestOutput, '\0');

  // A pipe would stay open in any child that another thread forks meanwhile.
  const int file = memfd_create("cmpshim", MFD_CLOEXEC);
  if (file < 0) throw std::system_error(errno, std::generic_category(), "cannot run " + command.front());
  posix_spawn_file_actions_t actions{};
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, file, STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  const int error = posix_spawn(&child, arguments.front(), &actions, nullptr, arguments.data(), environment.data());
  posix_spawn_file_actions_destroy(&actions);

  // An error means that the application has reaped it.
  const auto has_ended = [&] { return waitpid(child, nullptr, WNOHANG) != 0; };
  const bool is_late = error == 0 && !wait_until(has_ended, most_seconds);
  if (is_late && kill(child, SIGKILL) == 0) wait_until(has_ended, 1);
  output.resize(std::max<ssize_t>(pread(file, output.data(), output.size(), 0), 0));
  close(file);
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot run " + command.front());
  return is_late ? std::nullopt : std::optional(output);
}

}  // namespace cmpshim

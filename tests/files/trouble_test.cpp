// Crashes, full disks, other users and other processes. Root may write anywhere, so some of this runs in a child that
// has given that up.
#include <fcntl.h>
#include <sched.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>

#include "shim/util/files.hpp"
#include "shim/util/text.hpp"
#include "tests/files/tables.hpp"

namespace cmpshim::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr uid_t kNobody = 65534;
constexpr int kNotPossibleHere = 77;

/// The child exits with 1 if one of its expectations failed.
pid_t in_a_child(const std::function<void()>& work) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "fork");
  if (child > 0) return child;
  std::signal(SIGPIPE, SIG_DFL);
  std::signal(SIGXFSZ, SIG_DFL);
  try {
    work();
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
  std::fflush(nullptr);
  _exit(testing::Test::HasFailure() ? 1 : 0);
}

/// The exit status, or the signal's number negated.
int end_of(pid_t child) {
  int status = 0;
  waitpid(child, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

void give_up_root() { ASSERT_TRUE(geteuid() != 0 || setuid(kNobody) == 0); }

void limit(int resource, rlim_t value) {
  rlimit limits{};
  getrlimit(resource, &limits);
  limits.rlim_cur = std::min(value, limits.rlim_max);
  ASSERT_EQ(setrlimit(resource, &limits), 0);
}

std::string failure_of(const std::function<void()>& work) {
  try {
    work();
  } catch (const FileError& error) {
    return error.what();
  }
  return "";
}

class Trouble : public Tables {
 protected:
  /// Stores until the disk is full, and again once `make_room` has run.
  void expect_every_stored_line_to_be_kept(const char* cause, const std::function<void()>& make_room) {
    Table table = open();
    int stored = 0;
    while (stored < 1000 && table.store(std::to_string(stored), "problem", result)) ++stored;
    const bool refused_again = !table.store("lost", "problem", result);
    make_room();
    EXPECT_TRUE(refused_again && stored > 5 && stored < 1000) << stored;
    EXPECT_THAT(messages, ElementsAre(HasSubstr(cause)));
    EXPECT_TRUE(table.find("lost")) << "it lasts for the process";
    EXPECT_TRUE(table.store("later", "problem", result));
    Table next = open();
    for (int key = 0; key < stored; ++key) EXPECT_EQ(next.find(std::to_string(key)), result);
    EXPECT_EQ(next.find("later"), result);
  }
};

TEST_F(Trouble, WritersThatAreKilledLoseNoLineThatTheyStored) {
  std::vector<std::string> stored;
  for (int round = 0; round < 10; ++round) {
    std::array<int, 2> ends{};
    ASSERT_EQ(pipe(ends.data()), 0);
    const pid_t child = in_a_child([&] {
      Table table = open();
      for (int i = 0; i < 1000 && table.store(fmt::format("{}.{}", round, i), std::string(3000, 'p'), result); ++i)
        write_all(ends[1], "+");
    });
    close(ends[1]);
    char mark = 0;
    for (int i = 0; read(ends[0], &mark, 1) == 1; ++i) {
      stored.push_back(fmt::format("{}.{}", round, i));
      if (i == round % 3) kill(child, SIGKILL);
    }
    close(ends[0]);
    end_of(child);
  }
  ASSERT_GE(stored.size(), 19U);
  Table table = open();
  for (const std::string& key : stored) EXPECT_EQ(table.find(key), result) << key;
}

TEST_F(Trouble, ALineCutAtAnyByteCostsNoOther) {
  const std::string whole = format_table_line({"cut", "problem", result});
  for (std::size_t size = 1; size < whole.size(); ++size) {
    // A loss of power leaves zeros.
    for (const std::string& more : {std::string(), std::string(9, '\0') + line("b")}) {
      write(file, line("a") + whole.substr(0, size) + more);
      open().store("c", "problem", result);
      Table table = open();
      EXPECT_TRUE(table.find("a") && table.find("c") && (more.empty() || table.find("b"))) << size;
      EXPECT_FALSE(table.find("cut")) << size;
    }
  }
}

TEST_F(Trouble, SixteenProcessesAtOnceKeepEveryLine) {
  const fs::path fresh = folder / "not/yet/made";
  std::array<pid_t, 16> children{};
  for (std::size_t w = 0; w < children.size(); ++w) {
    children[w] = in_a_child([&] {
      Table table(fresh, "card", log);
      for (int i = 0; i < 12; ++i) {
        EXPECT_TRUE(table.store(fmt::format("{}.{}", w, i), std::string(40 * i, 'p'), result));
        table.record(fmt::format("{}.{}", w, i), "problem");
      }
      EXPECT_THAT(messages, IsEmpty());
    });
  }
  for (const pid_t child : children) EXPECT_EQ(end_of(child), 0);
  Table table(fresh, "card", log);
  for (int i = 0; i < 16 * 12; ++i) EXPECT_EQ(table.find(fmt::format("{}.{}", i / 12, i % 12)), result);
  EXPECT_EQ(split(contents(fresh / "card.record"), "\n").size(), 16U * 12);
  EXPECT_THAT(messages, IsEmpty());
  for (const char* made : {"not", "not/yet/made"})
    EXPECT_EQ(fs::status(folder / made).permissions(), fs::perms::owner_all);
}

TEST_F(Trouble, AStoppedWriterThatHoldsTheLockStopsNoOne) {
  const int held = ::open(write(file, "").c_str(), O_RDONLY);
  ASSERT_EQ(flock(held, LOCK_EX), 0);
  EXPECT_TRUE(open().store("a", "problem", result));
  close(held);
}

TEST_F(Trouble, ALimitOnFileSizeKillsNoOneAndLosesNoLine) {
  const pid_t child = in_a_child([&] {
    limit(RLIMIT_FSIZE, 1000);
    expect_every_stored_line_to_be_kept("File too large", [] { limit(RLIMIT_FSIZE, RLIM_INFINITY); });
  });
  EXPECT_EQ(end_of(child), 0);
}

TEST_F(Trouble, AFullDiskLosesNoLine) {
  const int status = end_of(in_a_child([&] {
    // The small file system exists for this child alone.
    if (unshare(CLONE_NEWNS) != 0 || mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
        mount("small", folder.c_str(), "tmpfs", 0, "size=8k") != 0)
      _exit(kNotPossibleHere);
    const fs::path ballast = write("ballast", std::string(4096, 'x'));
    expect_every_stored_line_to_be_kept("No space left", [&] { fs::remove(ballast); });
  }));
  if (status == kNotPossibleHere) GTEST_SKIP() << "mounting is not allowed";
  EXPECT_EQ(status, 0);
}

TEST_F(Trouble, AReadOnlyFolderIsStillRead) {
  fs::permissions(write(file, line("a")), fs::perms(0444));
  fs::permissions(folder, fs::perms(0555));
  const pid_t child = in_a_child([&] {
    give_up_root();
    for (const fs::path& place : {folder, folder / "missing"}) {
      messages.clear();
      Table table(place, "card", log);
      EXPECT_FALSE(table.store("b", "problem", result) || table.store("c", "problem", result));
      EXPECT_TRUE(table.find("b") && table.find("a").has_value() == (place == folder));
      EXPECT_THAT(messages, ElementsAre(HasSubstr("Permission denied; choices will not be kept")));
    }
  });
  EXPECT_EQ(end_of(child), 0);
  fs::permissions(folder, fs::perms::owner_all);
  EXPECT_EQ(contents(file), line("a"));
}

TEST_F(Trouble, ALackOfDescriptorsPasses) {
  const pid_t child = in_a_child([&] {
    Table table = open();
    limit(RLIMIT_NOFILE, 0);
    const bool stored = table.store("a", "problem", result);
    limit(RLIMIT_NOFILE, 1024);
    EXPECT_FALSE(stored);
    EXPECT_TRUE(table.store("b", "problem", result) && open().find("b"));
  });
  EXPECT_EQ(end_of(child), 0);
}

TEST_F(Trouble, NothingButAPlainFileIsWrittenTo) {
  const fs::path victim = write("victim", line("v"));
  const std::pair<const char*, std::function<void()>> plants[] = {
      {"symbolic link", [&] { fs::create_symlink(victim, file); }},
      {"symbolic link", [&] { fs::create_symlink(folder / "absent", file); }},
      {"not a regular file", [&] { mkfifo(file.c_str(), 0600); }},
      {"not a regular file", [&] { fs::create_directory(file); }},
  };
  for (const auto& [cause, plant] : plants) {
    plant();
    Log fresh(LogLevel::warn, sink());
    Table table(folder, "card", fresh);
    EXPECT_FALSE(table.store("a", "problem", result));
    EXPECT_TRUE(table.find("a"));
    EXPECT_THAT(std::exchange(messages, {}), ElementsAre(HasSubstr(cause)));
    fs::remove(file);
  }
  EXPECT_EQ(contents(victim), line("v"));
  EXPECT_FALSE(fs::exists(folder / "absent"));
}

TEST_F(Trouble, FilesArePrivateWhateverTheUmask) {
  const mode_t before = umask(0);
  open().store("b", "problem", result);
  open().record("c", "problem");
  umask(before);
  for (const fs::path& made : {file, folder / "card.record"})
    EXPECT_EQ(fs::status(made).permissions(), fs::perms(0600));
}

TEST_F(Trouble, ALogThatNoOneReadsKillsNoOne) {
  const pid_t child = in_a_child([&] {
    std::array<int, 2> ends{};
    ASSERT_EQ(pipe(ends.data()), 0);
    close(ends[0]);
    dup2(ends[1], STDERR_FILENO);
    Log(LogLevel::warn).warn("into a broken pipe");
    sigset_t signals;
    pthread_sigmask(SIG_BLOCK, nullptr, &signals);
    EXPECT_EQ(sigismember(&signals, SIGPIPE), 0);

    sigaddset(&signals, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    raise(SIGPIPE);
    Log(LogLevel::warn).warn("again");
    sigpending(&signals);
    EXPECT_EQ(sigismember(&signals, SIGPIPE), 1) << "the application's own signal stays";

    close(STDERR_FILENO);
    Log(LogLevel::warn).warn("into nothing");
    EXPECT_TRUE(open().store("a", "problem", result));
  });
  EXPECT_EQ(end_of(child), 0);
}

TEST_F(Trouble, AReportThatDoesNotFitLeavesTheOldOne) {
  const fs::path report = write("reports/run.json", "old");
  const pid_t child = in_a_child([&] {
    limit(RLIMIT_FSIZE, 100);
    const std::string failure = failure_of([&] { replace_contents(report, std::string(200, 'x')); });
    limit(RLIMIT_FSIZE, RLIM_INFINITY);
    EXPECT_EQ(failure, "File too large");
  });
  EXPECT_EQ(end_of(child), 0);
  EXPECT_EQ(contents(report), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder / "reports"), {}), 1);
}

TEST_F(Trouble, AReportKeepsTheModeAndTheLinksOfItsFile) {
  const fs::path report = write("run.json", "a longer old one");
  fs::permissions(report, fs::perms(0640));
  replace_contents(report, "second");
  EXPECT_EQ(fs::status(report).permissions(), fs::perms(0640));
  fs::create_symlink(report, folder / "latest.json");
  replace_contents(folder / "latest.json", "new");
  EXPECT_EQ(contents(report), "new");
}

TEST_F(Trouble, AReportDoesNotWaitForAPipesReader) {
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_EQ(failure_of([&] { replace_contents(folder / "pipe", "new"); }), "nothing is reading from it");
}

TEST_F(Trouble, AReportToStderrFollowsWhatIsThere) {
  const pid_t child = in_a_child([&] {
    dup2(::open(write("log", "before ").c_str(), O_WRONLY | O_APPEND), STDERR_FILENO);
    replace_contents("/dev/stderr", "report");
  });
  EXPECT_EQ(end_of(child), 0);
  EXPECT_EQ(contents(folder / "log"), "before report");
}

TEST_F(Trouble, AReportInAFolderThatCannotBeWrittenIsWrittenInPlace) {
  fs::permissions(write("run.json", "a longer old one"), fs::perms(0666));
  fs::permissions(folder, fs::perms(0555));
  const pid_t child = in_a_child([&] {
    give_up_root();
    replace_contents(folder / "run.json", "new");
  });
  EXPECT_EQ(end_of(child), 0);
  fs::permissions(folder, fs::perms::owner_all);
  EXPECT_EQ(contents(folder / "run.json"), "new");
}

}  // namespace
}  // namespace cmpshim::test

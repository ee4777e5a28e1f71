#include "rewrite/cache.hpp"

#include <gtest/gtest.h>
#include <sys/wait.h>

#include <csignal>

#include "tests/shim/fakes.hpp"

namespace cmpshim::test {
namespace {

class KernelCache : public FakeTest {
 protected:
  static rewrite::Rewritten entry(int number, std::size_t size = 10'000) {
    return {std::string(size, static_cast<char>(number)), {.kernels = static_cast<std::uint64_t>(number)}};
  }

  [[nodiscard]] std::uintmax_t bytes_in_folder() const {
    std::uintmax_t bytes = 0;
    for (const auto& file : std::filesystem::directory_iterator(folder)) bytes += file.file_size();
    return bytes;
  }

  static constexpr std::uint64_t kLimit = 200'000;
  rewrite::Cache cache{folder, kLimit};
};

TEST_F(KernelCache, GivesBackTheImageAndItsCounts) {
  EXPECT_FALSE(cache.find("a"));
  cache.store("a", entry(7));
  cache.store("nothing", {std::nullopt, {.ffma_kept = 3}});
  const rewrite::Stored found = cache.find("a").value();
  std::filesystem::remove(folder / "a");
  EXPECT_EQ(*found.image, entry(7).image);
  EXPECT_EQ(found.counts, entry(7).counts);
  EXPECT_EQ(cache.find("nothing").value().image, nullptr);
  EXPECT_EQ(cache.find("nothing").value().counts.ffma_kept, 3);
}

TEST_F(KernelCache, ReplacesAFileThatIsDamagedMisnamedOrOpenToOthers) {
  namespace fs = std::filesystem;
  cache.store("other", entry(2));
  const fs::path file = folder / "a";
  const std::function<void()> harms[] = {
      [&] { fs::resize_file(file, 0); }, [&] { fs::resize_file(file, fs::file_size(file) - 1); },
      [&] { std::fstream(file).seekp(5000).put('x'); },
      [&] { fs::copy_file(folder / "other", file, fs::copy_options::overwrite_existing); },
      [&] { fs::permissions(file, fs::perms::others_write, fs::perm_options::add); }};
  for (const auto& harm : harms) {
    cache.store("a", entry(1));
    ASSERT_TRUE(cache.find("a"));
    harm();
    EXPECT_FALSE(cache.find("a"));
  }
}

TEST_F(KernelCache, StaysWithinItsSizeAndKeepsWhatIsUsed) {
  for (int number = 0; number < 60; ++number) {
    cache.store(std::to_string(number), entry(number));
    std::filesystem::last_write_time(folder / std::to_string(number), std::filesystem::file_time_type::clock::now());
    EXPECT_TRUE(cache.find("0"));
    EXPECT_LE(bytes_in_folder(), kLimit);
  }
  EXPECT_FALSE(cache.find("1"));
  EXPECT_TRUE(cache.find("59"));
}

TEST_F(KernelCache, WritersThatAreKilledLeaveOnlyWholeFiles) {
  constexpr std::size_t kSize = 300'000;
  rewrite::Cache large(folder);
  large.store("shared", entry(1, kSize));
  std::array<pid_t, 4> writers{};
  for (pid_t& writer : writers) {
    writer = fork();
    if (writer != 0) continue;
    for (;;) large.store("shared", entry(1 + getpid() % 100, kSize));
  }
  const auto is_whole = [&] {
    const std::optional<rewrite::Stored> found = large.find("shared");
    return found && *found->image == entry(static_cast<int>(found->counts.kernels), kSize).image;
  };
  for (const pid_t writer : writers) {
    for (int look = 0; look < 10; ++look) EXPECT_TRUE(is_whole());
    kill(writer, SIGKILL);
    waitpid(writer, nullptr, 0);
  }
  EXPECT_TRUE(is_whole());
}

}  // namespace
}  // namespace cmpshim::test

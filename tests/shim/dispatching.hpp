#pragma once

#include <nlohmann/json.hpp>

#include "shim/config/config_file.hpp"
#include "tests/shim/fakes.hpp"

namespace cmpshim::test {

/// One process that makes products on the fake GPU.
class Dispatching : public FakeTest {
 protected:
  /// Starts a new process, as far as the shim can tell.
  void start(const std::string& toml = "") {
    Config config;
    config.cache_dir = folder;
    apply_config_text(config, toml, "config.toml", {});
    dispatcher.reset();
    session.emplace(config, candidates, sink());
    dispatcher.emplace(*session, device, Library{"cublas13.0.0", {Op::gemm}, 1});
  }

  /// Who wrote the caller's output. It must be written exactly once.
  std::string who_runs(const GemmCall& call = fake_call(), Precision loosest = Precision::fast) {
    world.real_runs.clear();
    EXPECT_EQ(complete(*dispatcher, call, {loosest}).status, 0);
    EXPECT_EQ(world.real_runs.size(), 1U);
    return world.real_runs.empty() ? "" : world.real_runs.front();
  }

  nlohmann::json report() const { return nlohmann::json::parse(session->report.json(session->config)); }
  nlohmann::json counts() const { return report()["ops"]["gemm"]; }
  std::filesystem::path table() const { return folder / (dispatcher->fingerprint() + ".jsonl"); }

  FakeDevice device;
  std::vector<Candidate> candidates = fake_candidates();
  std::optional<Session> session;
  std::optional<Dispatcher> dispatcher;
};

}  // namespace cmpshim::test

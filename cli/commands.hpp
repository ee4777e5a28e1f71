// The subcommands. Each returns the exit status, or throws an error whose text is for the user.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace cmpshim::cli {

struct Options {
  bool json = false;
  bool markdown = false;
  std::vector<std::string> words;  ///< the positional arguments
  std::string python;
  std::string cublas;
  std::string dtype;
  std::string card;
  std::string output;
  std::optional<double> budget;
  std::optional<int> process;
  int device = 0;
};

int run_command(const Options& options);
int show_status(const Options& options);
int doctor(const Options& options);
int tune_ahead(const Options& options);
int bench(const Options& options);
int explain(const Options& options);
int rewrite_file(const Options& options);
int self_test(const Options& options);
int table_list(const Options& options);
int table_clear(const Options& options);
int table_export(const Options& options);
int table_import(const Options& options);
int config_check(const Options& options);
int config_show(const Options& options);
int print_environment(const Options& options);
int print_drop_in(const Options& options);

}  // namespace cmpshim::cli

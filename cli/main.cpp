// The command line of `cmpshim`.
#include <fmt/format.h>
#include <sys/auxv.h>

#include <CLI/CLI.hpp>

#include "cli/child.hpp"
#include "cli/commands.hpp"
#include "shim/util/text.hpp"

namespace cmpshim::cli {
namespace {

using Action = int (*)(const Options&);

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "cmpshim " CMPSHIM_VERSION);
    app_.footer(examples({"doctor", "run -- python app.py", "tune sdxl", "tune --help"}));
    if (const char* python = std::getenv("CMPSHIM_PYTHON")) options_.python = python;
    add_running();
    add_measuring();
    add_rewriting();
    add_files();
  }

  int run(int argc, char** argv) {
    std::vector<std::string> commands;
    for (const CLI::App* command : app_.get_subcommands({})) commands.push_back(command->get_name());
    if (argc > 1 && argv[1][0] != '-' && std::ranges::count(commands, argv[1]) == 0) {
      fmt::print(stderr, "cmpshim: {} is not a command ({})\n", quote(argv[1]), nearest_of(argv[1], commands));
      return 2;
    }
    // Everything from the program's name on is the program's, whatever it looks like.
    if (argc > 2 && std::string_view(argv[1]) == "run" && (argv[2][0] != '-' || std::string_view(argv[2]) == "--")) {
      options_.words.assign(argv + (argv[2][0] == '-' ? 3 : 2), argv + argc);
      return run_command(options_);
    }
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : 2;
    }
    // These load the vendors' libraries, and start a Python.
    if (action_ == doctor || action_ == tune_ahead || action_ == bench || action_ == explain || action_ == self_test)
      restart_without_working_folder(argv);
    if (action_ != nullptr) return action_(options_);
    fmt::print("{}", app_.help());
    return 0;
  }

 private:
  static std::string examples(std::initializer_list<const char*> lines) {
    return fmt::format("Examples:\n  cmpshim {}", fmt::join(lines.begin(), lines.end(), "\n  cmpshim "));
  }

  CLI::App* add(CLI::App* parent, const char* name, const char* what, Action action,
                std::initializer_list<const char*> lines, bool reports = true) {
    CLI::App* command = parent->add_subcommand(name, what)->footer(examples(lines));
    command->callback([this, action] { action_ = action; });
    if (reports) command->add_flag("--json", options_.json, "Print JSON");
    return command;
  }

  void add_python(CLI::App* command) {
    command->add_option("--python", options_.python,
                        "The application's Python, whose libraries count. By default CMPSHIM_PYTHON, else python3");
  }

  void add_running() {
    add(&app_, "run", "Run a program under cmpshim, and sum up what it did", run_command,
        {"run -- python main.py --listen"}, false)
        ->add_option("program", options_.words, "The program and its arguments");
    add(&app_, "status", "Show what the programs that run under cmpshim are doing", show_status,
        {"status", "status 4242 --json"})
        ->add_option("pid", options_.process, "Only this process")
        ->check(CLI::PositiveNumber);
    add_python(add(&app_, "doctor", "Check the cards and this install, and say what to do next", doctor,
                   {"doctor", "doctor --python ~/ComfyUI/venv/bin/python"}));
    add(&app_, "env", "Print what LD_PRELOAD must hold, for a shell", print_environment, {"env", "env >> ~/.profile"});
    add(&app_, "service", "Print a systemd drop-in that runs a unit under this install", print_drop_in,
        {"service comfyui"})
        ->add_option("unit", options_.words, "The unit's name")
        ->required()
        ->expected(1);
  }

  void add_measuring() {
    CLI::App* tune =
        add(&app_, "tune", "Fill the table ahead of time. Run it again to go on where it stopped", tune_ahead,
            {"tune sdxl --python ~/ComfyUI/venv/bin/python", "tune llm --dtype f16 --budget 60",
             "tune    (what CMPSHIM_MODE=record noted)"});
    tune->add_option("presets", options_.words,
                     "sdxl, anima, flux, wan, llm, lora, or a CSV file like them. With none: the recorded problems");
    tune->add_option("--budget", options_.budget, "Begin no problem after so many seconds")
        ->check(CLI::NonNegativeNumber);
    tune->add_option("--dtype", options_.dtype,
                     "The presets' type, if not the usual one for the card: f16, bf16 or f32");
    CLI::App* measure = add(&app_, "bench", "Time the vendor's kernels beside ours on this card", bench,
                            {"bench", "bench --markdown > report.md"});
    measure->add_flag("--markdown", options_.markdown, "Print only the Markdown");
    for (CLI::App* command : {tune, measure}) {
      add_python(command);
      command->add_option("--cublas", options_.cublas, "The application's libcublas.so, if it is not that Python's")
          ->check(CLI::ExistingFile);
    }
    CLI::App* why =
        add(&app_, "explain", "Show every candidate for a problem, and the rule that decides", explain,
            {"explain gemm f16 m=4096 n=4096 k=4096", "explain conv f32 cin=512 cout=512 size=256x256 filter=3x3 pad=1",
             "explain attention f16 heads=24 q=4352 kv=4352 dim=128 --card 50hx"});
    why->add_option("problem", options_.words, "As `table list` or a report gives it")->required();
    why->add_option("--card", options_.card, "Assume this card: 40hx, 50hx, 70hx, 90hx or 170hx");
    add_python(why);
    for (CLI::App* command : {tune, measure, why})
      command->add_option("--device", options_.device, "The GPU's number")->check(CLI::NonNegativeNumber);
  }

  void add_rewriting() {
    CLI::App* rewrite = add(&app_, "rewrite", "Replace a card's throttled instructions in a cubin or a fat binary",
                            rewrite_file, {"rewrite kernels.cubin -o fast.cubin --card 50hx"});
    rewrite->add_option("file", options_.words, "The cubin or the fat binary")->required()->expected(1);
    rewrite->add_option("-o,--output", options_.output, "Where to write the result")->required();
    rewrite->add_option("--card", options_.card, "40hx, 50hx, 70hx, 90hx or 170hx")->required();
    add(&app_, "self-test", "Check that rewritten kernels give the right results on a card", self_test,
        {"self-test --device 1"})
        ->add_option("--device", options_.device, "The GPU's number")
        ->check(CLI::NonNegativeNumber);
  }

  void add_files() {
    const char* filter = "Only the tables whose names hold this";
    CLI::App* table = app_.add_subcommand("table", "List, clear, export or import the stored choices")
                          ->footer(examples({"table list"}));
    add(table, "list", "List them", table_list, {"table list", "table list cudnn"})
        ->add_option("filter", options_.words, filter)
        ->expected(0, 1);
    add(table, "clear", "Delete them, and the recorded problems", table_clear, {"table clear torch2.8"})
        ->add_option("filter", options_.words, filter)
        ->expected(0, 1);
    add(table, "export", "Write them to one file", table_export, {"table export rig.jsonl"}, false)
        ->add_option("file", options_.words, "By default, stdout")
        ->expected(0, 1);
    add(table, "import", "Add those of an exported file", table_import, {"table import rig.jsonl"})
        ->add_option("file", options_.words, "A file, or - for stdin")
        ->required()
        ->expected(1);

    CLI::App* config = app_.add_subcommand("config", "Check or show the settings")->footer(examples({"config show"}));
    for (CLI::App* command :
         {add(config, "check", "Name every mistake, and fail if there is one", config_check,
              {"config check", "config check new.toml", "config check /etc/cmpshim/cmpshim.env"}),
          add(config, "show", "Show each value, and where it comes from", config_show, {"config show"})}) {
      command
          ->add_option("file", options_.words, "A config, or a service's .env file. By default, every layer in effect")
          ->expected(0, 1);
    }
  }

  CLI::App app_{"Runs AI programs on the instructions that NVIDIA's CMP cards do not throttle.", "cmpshim"};
  Options options_;
  Action action_ = nullptr;
};

}  // namespace
}  // namespace cmpshim::cli

int main(int argc, char** argv) try {
  if (getauxval(AT_SECURE) != 0)
    throw std::runtime_error(
        "this command runs programs and writes files as it is told, so it must not be setuid or setgid");
  const int status = cmpshim::cli::CommandLine().run(argc, argv);
  if (std::fflush(stdout) != 0) throw std::system_error(errno, std::generic_category(), "cannot write the output");
  return status;
} catch (const std::exception& error) {
  std::fprintf(stderr, "cmpshim: %s\n", error.what());
  return 1;
}

#include "shim/config/preset.hpp"

#include "shim/call/problem.hpp"
#include "shim/util/text.hpp"

namespace cmpshim {
namespace {

/// As a spreadsheet saves a row: any cell may be in quotes. Empty cells are dropped.
std::vector<std::string> cells_of(std::string_view row, char separator) {
  std::vector<std::string> cells(1);
  bool quoted = false;
  for (const char c : row) {
    if (c == '"') {
      quoted = !quoted;
    } else if (c == separator && !quoted) {
      cells.emplace_back();
    } else {
      cells.back() += c;
    }
  }
  for (std::string& cell : cells) cell = std::string(trimmed(cell));
  std::erase(cells, "");
  return cells;
}

char separator_of(std::string_view header) {
  for (const char separator : {',', ';', '\t'}) {
    if (std::ranges::equal(cells_of(folded(header), separator), names("op", "name", "dtypes", "problem")))
      return separator;
  }
  throw BadValue("the first line must be op,name,dtypes,problem, and is " + quote(header));
}

}  // namespace

std::vector<Workload> parse_preset(std::string_view text, const std::string& file_name, int compute_capability,
                                   const std::string& dtype) try {
  std::vector<Workload> workloads;
  char separator = 0;
  const auto add_row = [&](const std::vector<std::string>& cells) {
    if (cells.empty()) return;
    const std::vector<std::string> listed = split(cells.size() == 4 ? cells[2] : "", " ");
    if (listed.empty()) throw BadValue("a row has four cells: op, name, dtypes and problem");
    if (listed.size() > kCount<DType>) throw BadValue("the row lists more types than there are");
    for (const std::string& types : dtype.empty() ? listed : split(dtype, " ")) {
      const std::string type =
          compute_capability < 80 ? types.substr(0, types.find('/')) : types.substr(types.find('/') + 1);
      workloads.push_back({cells[1], folded(fmt::format("{} {} {}", cells[0], type, cells[3]))});
      parse_problem(workloads.back().problem);
    }
  };
  for_each_line(plain_text(text), [&](std::string_view line, std::size_t number) {
    try {
      if (separator == 0) {
        separator = separator_of(line);
      } else {
        add_row(cells_of(line, separator));
      }
    } catch (const BadValue& error) {
      throw BadLine(number, error.what());
    }
  });
  if (separator == 0) throw BadLine(1, "the file is empty");
  return workloads;
} catch (const BadLine& bad) {
  throw BadValue(fmt::format("{}:{}: {}", file_name, bad.line, bad.what()));
}

}  // namespace cmpshim

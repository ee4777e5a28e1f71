// Reads a kernel out of a cubin, and writes it back.
#pragma once

#include <mutex>

#include "rewrite/cubin.hpp"
#include "rewrite/kernel.hpp"
#include "rewrite/layout.hpp"

namespace cmpshim::rewrite {

class KernelStore {
 public:
  /// Throws NotUnderstood if nothing of the cubin can be changed.
  explicit KernelStore(Cubin& cubin);

  /// Throws NotUnderstood unless everything that points into this section of code is known.
  [[nodiscard]] Kernel read(std::size_t section) const;

  /// Several threads may read and write at once, each its own sections.
  void write(std::size_t section, const Kernel& kernel, const Layout& layout, int registers);

 private:
  Cubin& cubin_;
  std::mutex writing_;
  std::multimap<std::uint32_t, Bytes> register_counts_;  ///< by the function's symbol
  std::vector<bool> is_pointed_into_;                    ///< for each section: by a relocation of data
};

}  // namespace cmpshim::rewrite

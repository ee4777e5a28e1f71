// What the application has set on one descriptor of the graph API, by value.
#pragma once

#include <map>
#include <memory>

#include "interpose/cudnn/terms.hpp"

namespace cmpshim::cudnn {

struct Snapshot;
using Snapshots = std::vector<std::shared_ptr<const Snapshot>>;

struct Snapshot {
  /// Integers, enumerators and pointers are `numbers`. A descriptor that we never saw is a null child.
  struct Attribute {
    Numbers numbers;
    std::vector<double> reals;
    Snapshots children;
  };

  cudnnBackendDescriptorType_t type;
  std::map<int, Attribute> attributes;

  [[nodiscard]] const Attribute& operator[](int name) const {
    static const Attribute& unset = *new Attribute;  // never destroyed: calls can come during exit
    const auto found = attributes.find(name);
    return found == attributes.end() ? unset : found->second;
  }

  [[nodiscard]] std::int64_t number(int name, std::int64_t otherwise = 0) const {
    return (*this)[name].numbers.empty() ? otherwise : (*this)[name].numbers.front();
  }

  [[nodiscard]] double real(int name, double otherwise) const {
    return (*this)[name].reals.empty() ? otherwise : (*this)[name].reals.front();
  }

  [[nodiscard]] std::shared_ptr<const Snapshot> child(int name) const {
    return (*this)[name].children.empty() ? nullptr : (*this)[name].children.front();
  }
};

}  // namespace cmpshim::cudnn

// What the application has set on a variant pack. PyTorch makes one for each call, so this allocates nothing.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "interpose/cudnn/decoders.hpp"

namespace cmpshim::cudnn {

class VariantPack {
 public:
  void set(const SetAttribute& call) {
    if (call.name == CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS) {
      copy(call, ids_);
    } else if (call.name == CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS) {
      copy(call, pointers_);
    } else if (call.name == CUDNN_ATTR_VARIANT_PACK_WORKSPACE) {
      copy(call, workspace_);
    } else {
      plain_ = false;
    }
  }

  /// Whether it holds a pointer for each id, and overrides nothing.
  [[nodiscard]] bool is_plain() const { return plain_ && ids_.count == pointers_.count; }

  [[nodiscard]] std::span<const std::int64_t> ids() const { return {ids_.values.data(), ids_.count}; }
  [[nodiscard]] std::span<const std::int64_t> pointers() const { return {pointers_.values.data(), pointers_.count}; }
  [[nodiscard]] std::int64_t workspace() const { return workspace_.values.front(); }

 private:
  /// A graph that we can run has at most five. A pack with more than this goes to the vendor.
  static constexpr std::size_t kMostBuffers = 16;

  template <std::size_t Room>
  struct Words {
    std::size_t count = 0;
    std::array<std::int64_t, Room> values{};
  };

  template <std::size_t Room>
  void copy(const SetAttribute& call, Words<Room>& to) {
    const bool readable = (call.type == CUDNN_TYPE_INT64 || call.type == CUDNN_TYPE_VOID_PTR) &&
                          call.values != nullptr && call.count > 0 && call.count <= std::ssize(to.values);
    plain_ = plain_ && readable;
    to.count = readable ? static_cast<std::size_t>(call.count) : 0;
    std::copy_n(static_cast<const std::int64_t*>(call.values), to.count, to.values.begin());
  }

  bool plain_ = true;
  Words<1> workspace_;
  Words<kMostBuffers> ids_;
  Words<kMostBuffers> pointers_;
};

}  // namespace cmpshim::cudnn

// Follows the descriptors of cuDNN's graph API, which cannot all be read back.
//
// Each is copied when it is set into another, as cuDNN does: tensors into an operation, operations into a graph, that
// into an engine or a heuristic, then an engine config, then a plan. So a plan outlives its sources, and an address
// that is used again starts empty.
#pragma once

#include <mutex>
#include <unordered_map>

#include "interpose/cudnn/decoders.hpp"
#include "interpose/cudnn/functions.hpp"
#include "interpose/cudnn/graph.hpp"

namespace cmpshim::cudnn {

class DescriptorTracker {
 public:
  /// Call each after the vendor has accepted the call; `Destroy` before it sees it, since another thread may get the
  /// address at once.
  void follow(const Functions& functions, const Create& call);
  void follow(const Functions& functions, const Destroy& call);
  void follow(const Functions& functions, const SetAttribute& call);
  void follow(const Functions& functions, const GetAttribute& call);
  void follow(const Functions& functions, const Finalize& call);

  /// Gives up on every descriptor, after a call that could not be followed.
  void forget_all() noexcept;

  struct Execution {
    bool is_convolution = false;
    std::shared_ptr<const ConvGraph> graph{};  ///< null if we cannot run it
    VariantPack pack{};
    std::uint64_t fast_hash = 0;  ///< of the plan and of what its buffers add to the table key; 0 if there is none

    /// Without its stream.
    [[nodiscard]] std::optional<ConvCall> call() const { return graph == nullptr ? std::nullopt : bind(*graph, pack); }
  };

  Execution decode(const Execute& call);

 private:
  struct Entry {
    std::shared_ptr<Snapshot> snapshot;  ///< copied before a change, if another holds it; null for a variant pack
    bool finalized = false;
    bool is_convolution = false;
    std::shared_ptr<const ConvGraph> graph{};  ///< of a plan that we can run
    std::uint64_t serial = 0;                  ///< of that plan; unlike its address, it is never used again
    VariantPack pack{};
  };

  using ByAddress = std::unordered_map<Descriptor, Entry>;

  Entry* find(Descriptor descriptor);
  void follow_snapshot(const Functions& functions, const SetAttribute& call);

  std::mutex mutex_;
  ByAddress entries_;
  ByAddress::node_type spare_;  ///< the memory of a variant pack that was destroyed, for the next descriptor
  std::uint64_t plans_ = 0;
};

}  // namespace cmpshim::cudnn

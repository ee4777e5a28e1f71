// Recognises the operation graphs that are one convolution, with any of: an added tensor, a bias, an activation. A
// filter's gradient must stand alone.
#pragma once

#include "interpose/cudnn/snapshot.hpp"
#include "interpose/cudnn/variant_pack.hpp"

namespace cmpshim::cudnn {

struct ConvGraph {
  struct Buffer {
    std::int64_t id;
    std::int64_t alignment;  ///< in bytes, as the application has promised
  };

  ConvCall call;  ///< without buffers
  Buffer x, w, y;
  std::optional<Buffer> z, bias;
  Pass pass;
};

bool has_convolution(const Snapshot& graph);

/// Nothing if the graph holds any operation or attribute that we do not know.
std::optional<ConvGraph> to_conv_graph(const Snapshot& graph);

/// The call, with its buffers from a variant pack. Nothing if one is missing or misaligned, or the pack overrides
/// anything.
std::optional<ConvCall> bind(const ConvGraph& graph, const VariantPack& pack);

}  // namespace cmpshim::cudnn

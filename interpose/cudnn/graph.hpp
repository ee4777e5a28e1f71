// Recognises the operation graphs that are one convolution, with any of: an added tensor, a bias, an activation.
#pragma once

#include "interpose/cudnn/snapshot.hpp"

namespace cmpshim::cudnn {

struct ConvGraph {
  ConvCall call;  ///< without buffers
  std::int64_t x, w, y;
  std::optional<std::int64_t> z, bias;  ///< these five are the tensors' unique ids
};

bool has_convolution(const Snapshot& graph);

/// Nothing if the graph holds any operation or attribute that we do not know.
std::optional<ConvGraph> to_conv_graph(const Snapshot& graph);

/// The call, with its buffers from a variant pack. Nothing if one is missing, or the pack overrides anything.
std::optional<ConvCall> bind(const ConvGraph& graph, const Snapshot& pack);

}  // namespace cmpshim::cudnn

#include "interpose/cudnn/descriptor_tracker.hpp"

#include <algorithm>
#include <span>
#include <utility>

namespace cmpshim::cudnn {
namespace {

/// An attribute of our own, under which a plan's snapshot keeps its engine's identity.
constexpr int kEngineIdentity = -1;

template <class T, class Value>
void copy_values(const SetAttribute& call, std::vector<Value>& to) {
  const std::span values(static_cast<const T*>(call.values), call.count);
  to.assign(values.begin(), values.end());
}

/// Descriptors that we make for a moment, straight from the vendor's library.
class Temporaries {
 public:
  Temporaries(const Functions& functions, cudnnBackendDescriptorType_t type, std::size_t count)
      : functions_(functions), made_(count) {
    for (Descriptor& descriptor : made_) functions.cudnnBackendCreateDescriptor(type, &descriptor);
  }
  Temporaries(const Temporaries&) = delete;
  Temporaries& operator=(const Temporaries&) = delete;

  ~Temporaries() {
    for (Descriptor descriptor : made_) functions_.cudnnBackendDestroyDescriptor(descriptor);
  }

  /// Those that an attribute filled.
  std::vector<Descriptor> fill_from(Descriptor owner, cudnnBackendAttributeName_t name) const {
    std::vector<Descriptor> filled = made_;
    std::int64_t count = 0;
    const auto status = functions_.cudnnBackendGetAttribute(owner, name, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                                                            std::ssize(filled), &count, filled.data());
    filled.resize(status == CUDNN_STATUS_SUCCESS ? std::clamp<std::int64_t>(count, 0, std::ssize(filled)) : 0);
    return filled;
  }

 private:
  const Functions& functions_;
  std::vector<Descriptor> made_;
};

/// A hash of an engine's number and its knobs, the same in every run. It is part of table keys.
std::uint32_t identity_of(const Functions& functions, Descriptor config) {
  std::uint32_t identity = 0;
  const auto add = [&](Descriptor descriptor, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type) {
    std::int64_t value = 0;
    std::int64_t count = 0;
    functions.cudnnBackendGetAttribute(descriptor, name, type, 1, &count, &value);
    identity = identity * 1009 + static_cast<std::uint32_t>(value) + 1;
  };
  const Temporaries engines(functions, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1);
  for (Descriptor engine : engines.fill_from(config, CUDNN_ATTR_ENGINECFG_ENGINE))
    add(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64);
  constexpr int kMostKnobs = 44;  // the kinds that cuDNN 9.19 has; an engine uses a few
  const Temporaries knobs(functions, CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, kMostKnobs);
  for (Descriptor knob : knobs.fill_from(config, CUDNN_ATTR_ENGINECFG_KNOB_CHOICES)) {
    add(knob, CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE);
    add(knob, CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, CUDNN_TYPE_INT64);
  }
  return identity;
}

std::shared_ptr<const Snapshot> graph_of_config(const std::shared_ptr<const Snapshot>& config) {
  const auto engine = config == nullptr ? nullptr : config->child(CUDNN_ATTR_ENGINECFG_ENGINE);
  return engine == nullptr ? nullptr : engine->child(CUDNN_ATTR_ENGINE_OPERATION_GRAPH);
}

std::shared_ptr<Snapshot> holding(cudnnBackendDescriptorType_t type, int name, std::shared_ptr<const Snapshot> child) {
  return std::make_shared<Snapshot>(Snapshot{type, {{name, {{}, {}, {std::move(child)}}}}});
}

}  // namespace

[[gnu::hot]] DescriptorTracker::Entry* DescriptorTracker::find(Descriptor descriptor) {
  const auto found = entries_.find(descriptor);
  return found == entries_.end() ? nullptr : &found->second;
}

void DescriptorTracker::forget_all() noexcept {
  const std::lock_guard lock(mutex_);
  entries_.clear();
}

[[gnu::hot]] void DescriptorTracker::follow(const Functions& /*functions*/, const Create& call) {
  const std::lock_guard lock(mutex_);
  if (spare_) {
    spare_.key() = *call.made;
    entries_.insert(std::exchange(spare_, {}));
  }
  const bool is_pack = call.type == CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR;
  entries_[*call.made] = {is_pack ? nullptr : std::make_shared<Snapshot>(Snapshot{call.type, {}})};
}

[[gnu::hot]] void DescriptorTracker::follow(const Functions& /*functions*/, const Destroy& call) {
  const std::lock_guard lock(mutex_);
  if (auto node = entries_.extract(call.descriptor); node && node.mapped().snapshot == nullptr)
    spare_ = std::move(node);
}

[[gnu::hot]] void DescriptorTracker::follow(const Functions& functions, const SetAttribute& call) {
  {
    const std::lock_guard lock(mutex_);
    if (Entry* entry = find(call.descriptor); entry != nullptr && entry->snapshot == nullptr) {
      entry->finalized = false;
      entry->pack.set(call);
      return;
    }
  }
  follow_snapshot(functions, call);
}

void DescriptorTracker::follow_snapshot(const Functions& functions, const SetAttribute& call) {
  Snapshot::Attribute value;
  std::unique_lock lock(mutex_);
  switch (call.values == nullptr || call.count < 0 ? CUDNN_TYPE_CHAR : call.type) {
    case CUDNN_TYPE_BACKEND_DESCRIPTOR:
      for (Descriptor child : std::span(static_cast<const Descriptor*>(call.values), call.count)) {
        value.children.push_back(find(child) == nullptr ? nullptr : find(child)->snapshot);
      }
      break;
    case CUDNN_TYPE_INT64:
    case CUDNN_TYPE_VOID_PTR:
      copy_values<std::int64_t>(call, value.numbers);
      break;
    case CUDNN_TYPE_DATA_TYPE:
    case CUDNN_TYPE_CONVOLUTION_MODE:
    case CUDNN_TYPE_POINTWISE_MODE:
    case CUDNN_TYPE_NAN_PROPOGATION:
    case CUDNN_TYPE_TENSOR_REORDERING_MODE:
    case CUDNN_TYPE_INT32:
      copy_values<std::int32_t>(call, value.numbers);
      break;
    case CUDNN_TYPE_BOOLEAN:
      copy_values<std::uint8_t>(call, value.numbers);
      break;
    case CUDNN_TYPE_FLOAT:
      copy_values<float>(call, value.reals);
      break;
    case CUDNN_TYPE_DOUBLE:
      copy_values<double>(call, value.reals);
      break;
    default:
      value.children.emplace_back();  // set, to something that we cannot read
  }

  std::optional<std::uint32_t> identity;
  if (call.name == CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG && value.children.size() == 1) {
    if (const auto graph = graph_of_config(value.children.front()); graph != nullptr && has_convolution(*graph)) {
      lock.unlock();
      identity = identity_of(functions, *static_cast<const Descriptor*>(call.values));
      lock.lock();
    }
  }
  Entry* entry = find(call.descriptor);
  if (entry == nullptr || entry->snapshot == nullptr) return;
  if (entry->snapshot.use_count() > 1) entry->snapshot = std::make_shared<Snapshot>(*entry->snapshot);
  *entry = {entry->snapshot};
  entry->snapshot->attributes[call.name] = std::move(value);
  if (identity) entry->snapshot->attributes[kEngineIdentity].numbers = {*identity};
}

/// Getting an attribute fills the descriptors that the caller supplies, with no SetAttribute on them.
void DescriptorTracker::follow(const Functions& /*functions*/, const GetAttribute& call) {
  if (call.type != CUDNN_TYPE_BACKEND_DESCRIPTOR || call.values == nullptr) return;
  const std::lock_guard lock(mutex_);
  const auto owner = find(call.descriptor) == nullptr ? nullptr : find(call.descriptor)->snapshot;
  const std::int64_t count = call.count == nullptr ? call.room : std::min(*call.count, call.room);
  for (std::int64_t i = 0; i < count; ++i) {
    Descriptor filled = static_cast<const Descriptor*>(call.values)[i];
    std::shared_ptr<Snapshot> snapshot;
    if (owner != nullptr && call.name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
      snapshot = holding(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, CUDNN_ATTR_ENGINECFG_ENGINE,
                         holding(CUDNN_BACKEND_ENGINE_DESCRIPTOR, CUDNN_ATTR_ENGINE_OPERATION_GRAPH,
                                 owner->child(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH)));
    } else if (owner != nullptr && i < std::ssize((*owner)[call.name].children) &&
               (*owner)[call.name].children[i] != nullptr) {
      snapshot = std::make_shared<Snapshot>(*(*owner)[call.name].children[i]);
    }
    Entry* entry = find(filled);
    if (entry != nullptr && snapshot != nullptr) {
      *entry = {snapshot};
    } else {
      entries_.erase(filled);
    }
  }
}

[[gnu::hot]] void DescriptorTracker::follow(const Functions& /*functions*/, const Finalize& call) {
  const std::lock_guard lock(mutex_);
  Entry* entry = find(call.descriptor);
  if (entry == nullptr) return;
  entry->finalized = true;
  if (entry->snapshot == nullptr) return;
  const Snapshot& plan = *entry->snapshot;
  const auto graph = graph_of_config(plan.child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG));
  if (graph == nullptr || plan.attributes.contains(CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION)) return;
  entry->is_convolution = has_convolution(*graph);
  if (auto conv = to_conv_graph(*graph)) {
    conv->call.plan = static_cast<std::uint32_t>(plan.number(kEngineIdentity));
    entry->graph = std::make_shared<const ConvGraph>(*conv);
    entry->serial = ++plans_;
  }
}

[[gnu::hot]] DescriptorTracker::Execution DescriptorTracker::decode(const Execute& call) {
  const std::lock_guard lock(mutex_);
  const Entry* plan = find(call.plan);
  const Entry* pack = find(call.pack);
  if (plan == nullptr || plan->graph == nullptr || pack == nullptr || !pack->finalized || !pack->pack.is_plain())
    return {plan != nullptr && plan->is_convolution};
  std::uint64_t fast_hash = mixed(0, plan->serial);
  for (const std::int64_t id : pack->pack.ids()) fast_hash = mixed(fast_hash, id);
  for (const std::int64_t address : pack->pack.pointers())
    fast_hash = mixed(fast_hash, address == 0 ? -1 : address % 16);
  return {true, plan->graph, pack->pack, fast_hash};
}

}  // namespace cmpshim::cudnn

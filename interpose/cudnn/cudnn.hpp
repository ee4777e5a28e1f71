// cuDNN calls, once their decoder has gathered the arguments.
#pragma once

#include "interpose/core_abi.hpp"
#include "interpose/cudnn/decoders.hpp"

namespace cmpshim::cudnn {

int intercept(const Site& site, const Create& call);
int intercept(const Site& site, const Destroy& call);
int intercept(const Site& site, const SetAttribute& call);
int intercept(const Site& site, const GetAttribute& call);
int intercept(const Site& site, const Finalize& call);
int intercept(const Site& site, const Execute& call);
int intercept(const Site& site, const Legacy& call);

}  // namespace cmpshim::cudnn

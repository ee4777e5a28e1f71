// cuDNN calls, once their decoder has gathered the arguments.
#pragma once

#include "interpose/core_abi.hpp"
#include "interpose/cudnn/decoders.hpp"

namespace cmpshim::cudnn {

int intercept(const InterceptedCall& intercepted, const Create& call);
int intercept(const InterceptedCall& intercepted, const Destroy& call);
int intercept(const InterceptedCall& intercepted, const SetAttribute& call);
int intercept(const InterceptedCall& intercepted, const GetAttribute& call);
int intercept(const InterceptedCall& intercepted, const Finalize& call);
int intercept(const InterceptedCall& intercepted, const Execute& call);
int intercept(const InterceptedCall& intercepted, const Legacy& call);

}  // namespace cmpshim::cudnn

// Tells users why a run differs from what they may expect, and what would change that.
#pragma once

#include "proto/process.pb.h"

namespace kvmsbx {

// If the caller's PATH would pick another program than the sandbox's does.
void HintAboutPath(const v1::ProcessSpec& spec);

// If the run failed after the policy had hidden or refused something.
void HintAboutDenials(const v1::ExitStatus& exit);

// "reading /srv/x", "connecting to 10.0.0.1:80".
std::string DescribeDenial(const v1::Denial& denial);

}  // namespace kvmsbx

// Messages as JSON for people and scripts.
#pragma once

#include <string>

namespace google::protobuf {
class Message;
}

namespace kvmsbx {

// One line of ASCII. Unlike protobuf's own mapping, 64-bit integers are numbers and enum values are
// in lower case without their prefix, as in policy files. Without `defaults`, empty fields are left
// out.
std::string ToJson(const google::protobuf::Message& message, bool defaults = true);

}  // namespace kvmsbx

#include "proto/json.h"

#include <absl/strings/ascii.h>
#include <google/protobuf/message.h>

#include <nlohmann/json.hpp>

namespace kvmsbx {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using Json = nlohmann::ordered_json;

Json Object(const Message& message, bool defaults);

// `index` counts only if the field is repeated.
Json Value(const Message& message, const FieldDescriptor* field, int index, bool defaults) {
  const auto& fields = *message.GetReflection();
#define GET(Type)                                                         \
  (field->is_repeated() ? fields.GetRepeated##Type(message, field, index) \
                        : fields.Get##Type(message, field))
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return GET(Int32);
    case FieldDescriptor::CPPTYPE_INT64:
      return GET(Int64);
    case FieldDescriptor::CPPTYPE_UINT32:
      return GET(UInt32);
    case FieldDescriptor::CPPTYPE_UINT64:
      return GET(UInt64);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return GET(Double);
    case FieldDescriptor::CPPTYPE_FLOAT:
      return GET(Float);
    case FieldDescriptor::CPPTYPE_BOOL:
      return GET(Bool);
    case FieldDescriptor::CPPTYPE_STRING:
      return GET(String);
    case FieldDescriptor::CPPTYPE_ENUM: {
      const std::string& name = GET(Enum)->name();
      return absl::AsciiStrToLower(name.substr(name.find('_') + 1));
    }
    case FieldDescriptor::CPPTYPE_MESSAGE:
      // A policy's empty fields would not read back as a policy file.
      return Object(GET(Message), defaults && field->message_type()->name() != "Policy");
  }
#undef GET
  return nullptr;
}

Json Repeated(const Message& message, const FieldDescriptor* field, bool defaults) {
  Json all = field->is_map() ? Json::object() : Json::array();
  for (int i = 0; i < message.GetReflection()->FieldSize(message, field); ++i) {
    Json value = Value(message, field, i, defaults || field->is_map());
    if (field->is_map()) {
      all[value["key"].get<std::string>()] = value["value"];
    } else {
      all.push_back(std::move(value));
    }
  }
  return all;
}

Json Object(const Message& message, bool defaults) {
  Json object = Json::object();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = message.GetDescriptor()->field(i);
    const bool set = field->is_repeated() ? message.GetReflection()->FieldSize(message, field) > 0
                                          : message.GetReflection()->HasField(message, field);
    if (!set && (!defaults || field->has_presence())) continue;
    const bool renamed = field->json_name() != field->camelcase_name();
    object[renamed ? field->json_name() : field->name()] = field->is_repeated()
                                                               ? Repeated(message, field, defaults)
                                                               : Value(message, field, 0, defaults);
  }
  return object;
}

}  // namespace

std::string ToJson(const Message& message, bool defaults) {
  return Object(message, defaults).dump(-1, ' ', true, Json::error_handler_t::replace);
}

}  // namespace kvmsbx

// Both directions follow the message's descriptor, so the schema is written down only once.
#include "policy/text/policy_text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <google/protobuf/stubs/common.h>
#include <yaml-cpp/yaml.h>

#include <map>
#include <set>

#include "base/status.h"
#include "policy/mistake.h"
#include "policy/policy.h"

namespace kvmsbx {
namespace {

using google::protobuf::EnumValueDescriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// Aliases let a small file stand for a huge one.
constexpr size_t kMaxExpandedBytes = 4 * kMaxPolicyTextBytes;
constexpr size_t kBytesPerNode = 16;

// "cpu_time" and "errno", where protobuf says "cpuTime" and "error".
std::string KeyOf(const FieldDescriptor& field) {
  return field.name() == "error" ? field.json_name() : field.name();
}

// "read" for ACCESS_READ.
std::string WordOf(const EnumValueDescriptor& value) {
  return absl::AsciiStrToLower(value.name().substr(value.name().find('_') + 1));
}

// Letter case and word separators do not matter.
bool SameWord(absl::string_view a, absl::string_view b) {
  const auto folded = [](absl::string_view word) {
    return absl::StrReplaceAll(absl::AsciiStrToLower(word), {{"_", ""}, {"-", ""}, {" ", ""}});
  };
  return folded(a) == folded(b);
}

absl::StatusOr<const EnumValueDescriptor*> ParseEnum(const FieldDescriptor& field,
                                                     const std::string& text) {
  std::vector<std::string> choices;
  for (int i = 1; i < field.enum_type()->value_count(); ++i) {
    const EnumValueDescriptor* value = field.enum_type()->value(i);
    if (SameWord(text, WordOf(*value)) || text == value->name()) return value;
    choices.push_back(WordOf(*value));
  }
  return Mistake(text, absl::StrCat("is not a known ", KeyOf(field), Suggestion(text, choices)));
}

// Decimal, 0x hexadecimal, or octal after 0o or 0, as flags and modes are written.
absl::StatusOr<uint64_t> ParseNumber(const std::string& text, uint64_t most) {
  const std::string digits = absl::StartsWith(text, "0o") ? "0" + text.substr(2) : text;
  char* end = nullptr;
  errno = 0;
  const uint64_t number = strtoull(digits.c_str(), &end, 0);
  if (!absl::ascii_isdigit(digits[0]) || *end != '\0' || errno != 0 || number > most) {
    return Mistake(text, absl::StrCat("is not a whole number from 0 to ", most));
  }
  return number;
}

absl::Status SetScalar(Message& message, const FieldDescriptor* field, const std::string& text) {
  const auto* reflection = message.GetReflection();
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_ENUM:
      reflection->SetEnum(&message, field, TRY_STATUS(ParseEnum(*field, text)));
      break;
    case FieldDescriptor::CPPTYPE_UINT32:
      reflection->SetUInt32(&message, field, TRY_STATUS(ParseNumber(text, UINT32_MAX)));
      break;
    case FieldDescriptor::CPPTYPE_UINT64:
      reflection->SetUInt64(&message, field, TRY_STATUS(ParseNumber(text, UINT64_MAX)));
      break;
    case FieldDescriptor::CPPTYPE_DOUBLE: {
      double number;
      if (!absl::SimpleAtod(text, &number)) return Mistake(text, "is not a number");
      reflection->SetDouble(&message, field, number);
      break;
    }
    default:
      if (!google::protobuf::internal::IsStructurallyValidUTF8(text)) {
        return Mistake(text, "is not UTF-8");
      }
      field->is_repeated() ? reflection->AddString(&message, field, text)
                           : reflection->SetString(&message, field, text);
  }
  return absl::OkStatus();
}

class Reader {
 public:
  absl::StatusOr<v1::Policy> Read(const YAML::Node& document, absl::string_view origin) {
    v1::Policy policy;
    marks_[""] = document.Mark();
    ReadMessage(document, "", policy);
    // What could not be read would only come up again as missing.
    if (mistakes_.entries().empty()) {
      const Policy checked(policy, mistakes_);
      FindRepeatedPaths(policy);
    }
    if (mistakes_.entries().empty()) return policy;
    return absl::InvalidArgumentError(
        absl::StrJoin(mistakes_.entries(), "\n", [&](std::string* out, const auto& mistake) {
          absl::StrAppend(out, Place(origin, MarkOf(mistake.field)), mistake.message);
        }));
  }

  static std::string Place(absl::string_view origin, const YAML::Mark& mark) {
    return absl::StrCat(Printable(origin), ":", mark.line + 1, ":", mark.column + 1, ": ");
  }

 private:
  void ReadMessage(const YAML::Node& node, const std::string& path, Message& message) {
    if (!node.IsMap()) return mistakes_.Add(path, "expected 'key: value' pairs here");
    const auto* type = message.GetDescriptor();
    std::vector<std::string> keys;
    for (int i = 0; i < type->field_count(); ++i) keys.push_back(KeyOf(*type->field(i)));
    std::set<std::string> seen;
    for (const auto& pair : node) {
      const std::string& key = pair.first.Scalar();
      if (!Spend(path, key.size())) return;
      const auto known = std::find_if(keys.begin(), keys.end(),
                                      [&](const std::string& word) { return SameWord(word, key); });
      if (known == keys.end()) {
        Reject(pair.first, Mistake(key, "is not a key here" + Suggestion(key, keys)));
      } else if (!seen.insert(*known).second) {
        Reject(pair.first, Mistake(key, "is given twice"));
      } else {
        const std::string inner = path.empty() ? *known : absl::StrCat(path, ".", *known);
        marks_[inner] = (pair.second.IsNull() ? pair.first : pair.second).Mark();
        ReadField(pair.second, inner, message, type->field(static_cast<int>(known - keys.begin())));
      }
    }
  }

  void ReadField(const YAML::Node& node, const std::string& path, Message& message,
                 const FieldDescriptor* field) {
    const bool nested = field->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE;
    if (node.IsNull() && (nested || field->is_repeated())) return;
    if (!field->is_repeated()) return ReadValue(node, path, message, field);
    // One word may stand for a list of one.
    if (node.IsScalar() && !nested) return ReadValue(node, path + "[0]", message, field);
    if (!node.IsSequence()) return mistakes_.Add(path, "expected a list; start each item with '-'");
    int index = 0;
    for (const YAML::Node& item : node) {
      if (!Spend(path, 0)) return;
      const std::string inner = absl::StrCat(path, "[", index++, "]");
      marks_[inner] = item.Mark();
      ReadValue(item, inner, message, field);
    }
  }

  void ReadValue(const YAML::Node& node, const std::string& path, Message& message,
                 const FieldDescriptor* field) {
    const auto* reflection = message.GetReflection();
    if (field->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE) {
      ReadMessage(node, path,
                  field->is_repeated() ? *reflection->AddMessage(&message, field)
                                       : *reflection->MutableMessage(&message, field));
    } else if (!node.IsScalar()) {
      mistakes_.Add(path, absl::StrCat("expected one value for ", KeyOf(*field),
                                       node.IsNull() ? "" : "; quote it if it has ': ' or '['"));
    } else if (Spend(path, node.Scalar().size())) {
      mistakes_.Check(path, SetScalar(message, field, node.Scalar()));
    }
  }

  // Layers may override one another, but within a file a repeat is a slip.
  void FindRepeatedPaths(const v1::Policy& policy) {
    std::set<std::string> paths;
    for (int i = 0; i < policy.filesystem_size(); ++i) {
      const std::string& path = policy.filesystem(i).path();
      if (path.starts_with('/') && !paths.insert(CleanPath(path)).second) {
        mistakes_.Check(absl::StrCat("filesystem[", i, "].path"),
                        Mistake(path, "already has a rule"));
      }
    }
  }

  void Reject(const YAML::Node& key, const absl::Status& status) {
    const std::string place = absl::StrCat("@", key.Mark().pos);
    marks_[place] = key.Mark();
    mistakes_.Check(place, status);
  }

  bool Spend(const std::string& path, size_t bytes) {
    if (spent_ > kMaxExpandedBytes) return false;
    spent_ += bytes + kBytesPerNode;
    if (spent_ > kMaxExpandedBytes) mistakes_.Add(path, "the policy expands to more than 8MiB");
    return spent_ <= kMaxExpandedBytes;
  }

  // A field that is missing is shown at whatever should have held it.
  YAML::Mark MarkOf(std::string field) const {
    while (!marks_.contains(field)) {
      const size_t last = field.find_last_of(".[");
      field.resize(last == std::string::npos ? 0 : last);
    }
    return marks_.at(field);
  }

  std::map<std::string, YAML::Mark> marks_;
  Mistakes mistakes_;
  size_t spent_ = 0;
};

void WriteMessage(const Message& message, YAML::Emitter& out);

void WriteValue(const Message& message, const FieldDescriptor* field, YAML::Emitter& out) {
  const auto* reflection = message.GetReflection();
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return WriteMessage(reflection->GetMessage(message, field), out);
    case FieldDescriptor::CPPTYPE_ENUM:
      out << WordOf(*reflection->GetEnum(message, field));
      break;
    case FieldDescriptor::CPPTYPE_UINT32:
      out << reflection->GetUInt32(message, field);
      break;
    case FieldDescriptor::CPPTYPE_UINT64:
      out << reflection->GetUInt64(message, field);
      break;
    case FieldDescriptor::CPPTYPE_DOUBLE:
      out << absl::StrCat(reflection->GetDouble(message, field));
      break;
    default:
      out << reflection->GetString(message, field);
  }
}

void WriteList(const Message& message, const FieldDescriptor* field, YAML::Emitter& out) {
  const auto* reflection = message.GetReflection();
  out << YAML::BeginSeq;
  for (int i = 0; i < reflection->FieldSize(message, field); ++i) {
    if (field->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE) {
      out << YAML::Flow;
      WriteMessage(reflection->GetRepeatedMessage(message, field, i), out);
    } else {
      out << YAML::DoubleQuoted << reflection->GetRepeatedString(message, field, i);
    }
  }
  out << YAML::EndSeq;
}

void WriteMessage(const Message& message, YAML::Emitter& out) {
  std::vector<const FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  out << YAML::BeginMap;
  for (const FieldDescriptor* field : fields) {
    out << YAML::Key << KeyOf(*field) << YAML::Value;
    field->is_repeated() ? WriteList(message, field, out) : WriteValue(message, field, out);
  }
  out << YAML::EndMap;
}

}  // namespace

absl::StatusOr<v1::Policy> ParsePolicyText(absl::string_view text, absl::string_view origin) {
  const auto error = [&](const YAML::Mark& mark, absl::string_view message) {
    return absl::InvalidArgumentError(Reader::Place(origin, mark) + Printable(message));
  };
  if (text.size() > kMaxPolicyTextBytes) return error({}, "the policy is larger than 2MiB");
  std::vector<YAML::Node> documents;
  try {
    // YAML lets a lone CR end a line, but yaml-cpp would read on, even through a comment.
    std::string lines(text);
    if (!absl::StrContains(text, '\n')) std::replace(lines.begin(), lines.end(), '\r', '\n');
    documents = YAML::LoadAll(lines);
  } catch (const YAML::Exception& exception) {
    const bool alias =
        absl::StrContains(exception.msg, "anchor") || absl::StrContains(exception.msg, "alias");
    return error(exception.mark,
                 exception.msg + (alias ? "; quote a value that starts with *" : ""));
  }
  std::erase_if(documents, [](const YAML::Node& document) { return document.IsNull(); });
  if (documents.empty()) return error({}, "the policy is empty; write {} for the default");
  if (documents.size() > 1) return error(documents[1].Mark(), "a file holds only one policy");
  return Reader().Read(documents[0], origin);
}

std::string FormatPolicy(const v1::Policy& policy) {
  YAML::Emitter out;
  WriteMessage(policy, out);
  return absl::StrCat(out.c_str(), "\n");
}

}  // namespace kvmsbx

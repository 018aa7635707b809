// Made-up directory trees, written as functions that name their entries:
//
//   void Kernel(Listing& out) {
//     out.Text("ostype", "Linux\n");
//     out.Generated("uptime", Uptime);
//     out.Directory("random", Random);
//   }
//
// Such a function runs for each lookup and each listing, so a tree takes no memory and is never
// out of date.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/linux/fs/node.h"

namespace kvmsbx {

class Listing;

struct NodeOwner {
  uid_t uid = 0;
  gid_t gid = 0;
};

struct NodeSpec {
  using Fill = std::function<void(Listing&)>;
  using Open = std::function<Result<std::shared_ptr<File>>(Task&, int flags)>;
  using Follow = std::function<Result<std::shared_ptr<File>>(Task&)>;

  mode_t mode = 0;
  std::optional<NodeOwner> owner;  // By default that of the listing.
  nlink_t links = 1;
  dev_t device_number = 0;

  Fill fill;
  Open open;
  GeneratedFile::Generate link_text;  // By default the name of what `follow` gives.
  Follow follow;
  std::function<void(mode_t permissions, uid_t uid, gid_t gid)> set_attributes;
};

// The root of a tree. `filesystem_type` is a constant of <linux/magic.h>.
std::shared_ptr<Node> MakeTree(long filesystem_type, mode_t permissions, NodeSpec::Fill fill);
// The st_dev of its nodes.
dev_t TreeDevice(long filesystem_type);

class Listing {
 public:
  Task& reader() const { return reader_; }
  // Whether one name is being looked up. A large directory need then add only that one.
  bool is_lookup() const { return wanted_.has_value(); }
  bool found() const { return is_lookup() && !entries_.empty(); }
  // That name, if it is a number in its plain decimal form.
  std::optional<int> wanted_number() const;
  bool Wants(std::string_view name) const { return !wanted_ || *wanted_ == name; }
  // For the entries that follow. At first it is root.
  void SetOwner(NodeOwner owner) { owner_ = owner; }

  void Add(std::string_view name, NodeSpec spec);
  void Directory(std::string_view name, NodeSpec::Fill fill);
  void Link(std::string_view name, std::string target);
  void Text(std::string_view name, std::string text);
  // `value` in decimal, on a line.
  void Number(std::string_view name, uint64_t value);
  void Generated(std::string_view name, GeneratedFile::Generate generate, mode_t permissions = 0444,
                 GeneratedFile::Store store = nullptr);

 private:
  friend class TreeNode;
  struct Entry {
    std::string name;
    NodeSpec spec;
  };

  Listing(Task& reader, std::optional<std::string_view> wanted)
      : reader_(reader), wanted_(wanted) {}

  Task& reader_;
  const std::optional<std::string_view> wanted_;
  NodeOwner owner_;
  std::vector<Entry> entries_;
};

}  // namespace kvmsbx

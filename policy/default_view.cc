#include "policy/default_view.h"

#include <absl/strings/str_cat.h>
#include <glob.h>
#include <unistd.h>

#include <climits>

namespace kvmsbx {
namespace {

// Each match costs a mount. In /etc only what packages ship is listed, and nothing where people put
// keys, passwords, tokens or proxies: not ssl/private, gitconfig, pip.conf, npmrc, maven's
// settings, Java's management directory, nginx's sites or PostgreSQL's clusters.
constexpr const char* kSystemPaths[] = {
    "/{usr,bin,sbin,lib,lib32,lib64,libx32}",
    "/etc/{ld.so.cache,ld-musl-x86_64.path,alternatives,os-release,debian_version}",
    "/etc/{localtime,timezone,locale.alias,terminfo,inputrc,fonts,groff,mime.types}",
    "/etc/{services,protocols,gai.conf,python3*}",
    "/etc/ssl/{certs,openssl.cnf,cert.pem}",
    "/etc/{pki/ca-trust/extracted,pki/tls/certs,pki/tls/openssl.cnf,crypto-policies}",
    "/etc/{ca-certificates/extracted,gnutls/config}",
    "/etc/java*",
    "/etc/maven/{m2.conf,logging}",
    "/etc/nginx/{mime.types,fastcgi_params}",
    "/etc/postgresql-common/user_clusters",
};
constexpr char kSecretPaths[] = "/etc/java*/management/jmxremote.password";

constexpr const char* kScratchPaths[] = {"/tmp", "/var/tmp", "/dev/shm", kHome};

struct Account {
  const char* user;
  const char* group;
  uint32_t id;
};
constexpr Account kAccounts[] = {{"root", "root", 0},
                                 {"daemon", "daemon", 1},
                                 {"www-data", "www-data", 33},
                                 {"nobody", "nogroup", 65534}};
constexpr gid_t kTtyGroup = 5;

template <typename Visit>
void ForEachMatch(const char* pattern, Visit visit) {
  glob_t found{};
  if (glob(pattern, GLOB_BRACE | GLOB_NOSORT, nullptr, &found) == 0) {
    for (size_t i = 0; i < found.gl_pathc; ++i) visit(std::string(found.gl_pathv[i]));
  }
  globfree(&found);
}

// A link into /usr, such as /bin or /etc/localtime, stays a link.
FileRule SystemRule(const std::string& path) {
  char buffer[PATH_MAX];
  if (const ssize_t size = readlink(path.c_str(), buffer, sizeof buffer); size > 0) {
    const std::string link(buffer, size);
    if (IsWithin(AbsolutePath(link, ParentPath(path)), "/usr")) return {.path = path, .link = link};
  }
  return {.path = path, .source = path};
}

void Add(FileRules::Map& view, FileRule rule) {
  rule.is_default = true;
  view.emplace(rule.path, rule);
}

}  // namespace

FileRules::Map DefaultView() {
  FileRules::Map view;
  for (const char* pattern : kSystemPaths) {
    ForEachMatch(pattern, [&](const std::string& path) { Add(view, SystemRule(path)); });
  }
  ForEachMatch(kSecretPaths, [&](const std::string& path) {
    Add(view, {path, FileAccess::kNone});
  });
  for (const char* path : kScratchPaths) Add(view, {path, FileAccess::kScratch});
  Add(view, {.path = "/etc/mtab", .link = "/proc/mounts"});
  Add(view, {.path = "/etc/nsswitch.conf",
             .content = "passwd: files\ngroup: files\nshadow: files\nhosts: files dns\n"
                        "networks: files\nprotocols: files\nservices: files\n"});
  Add(view, {.path = "/etc/host.conf", .content = "multi on\n"});
  Add(view, {.path = "/etc/resolv.conf", .content = "nameserver 127.0.0.53\n"});
  Add(view, {.path = "/etc/shells", .content = "/bin/sh\n/bin/bash\n"});
  return view;
}

FileRules::Map IdentityFiles(uid_t uid, gid_t gid, absl::string_view host_name) {
  std::string users;
  std::string shadow;
  std::string groups = absl::StrCat("tty:x:", kTtyGroup, ":\n");
  const auto add_user = [&](const char* name, uid_t id) {
    const bool own = id == uid;
    absl::StrAppend(&users, name, ":x:", id, ":", own ? gid : id, ":", name, ":",
                    own ? kHome : "/nonexistent", own || id == 0 ? ":/bin/sh\n" : ":/bin/false\n");
    absl::StrAppend(&shadow, name, ":*:19000:0:99999:7:::\n");
  };
  bool known_user = false;
  bool known_group = gid == kTtyGroup;
  for (const Account& account : kAccounts) {
    add_user(account.user, account.id);
    absl::StrAppend(&groups, account.group, ":x:", account.id, ":\n");
    known_user |= account.id == uid;
    known_group |= account.id == gid;
  }
  if (!known_user) add_user("sandbox", uid);
  if (!known_group) absl::StrAppend(&groups, "sandbox:x:", gid, ":\n");

  FileRules::Map view;
  Add(view, {.path = "/etc/passwd", .content = users});
  Add(view, {.path = "/etc/group", .content = groups});
  Add(view, {.path = "/etc/shadow", .content = shadow});
  Add(view, {.path = "/etc/hostname", .content = absl::StrCat(host_name, "\n")});
  Add(view, {.path = "/etc/hosts",
             .content = absl::StrCat("127.0.0.1 localhost\n::1 localhost ip6-localhost\n127.0.1.1 ",
                                     host_name, "\n")});
  return view;
}

}  // namespace kvmsbx

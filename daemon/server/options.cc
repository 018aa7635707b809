#include "daemon/server/options.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

namespace kvmsbx {

Options Options::Parse(int argc, char** argv) {
  Options options;
  CLI::App app("Runs Linux programs in KVM sandboxes for kvmsbx-cli and other gRPC clients.",
               "kvmsbxd");
  app.set_version_flag("--version", "kvmsbxd " KVMSBX_VERSION);
  app.add_option("--listen", options.listen, "unix:PATH or HOST:PORT (default: your own socket)")
      ->type_name("ADDRESS")
      ->allow_extra_args(false);
  const auto add = [&](const char* name, const char* type, std::string& value, const char* help) {
    app.add_option(name, value, help)->type_name(type);
  };
  add("--group", "NAME", options.group, "Let this group use the Unix sockets, with all rights");
  add("--state-dir", "DIR", options.state_directory,
      "Policies and the audit log (default: ~/.local/state/kvmsbx)");
  add("--policy-dir", "DIR", options.policy_directory, "Push the policy files here as they change");
  add("--tls", "DIR", options.tls_directory, "Holds ca.crt, tls.crt and tls.key; needed for TCP");
  add("--clients", "FILE", options.clients_file,
      "The rights of each certificate; needed for TCP, and read again on SIGHUP");
  add("--idle-exit", "DURATION", options.idle_exit, "Leave after this long without any sandbox");
  app.add_option("--warm", options.warm, "How many sandboxes to keep ready (default: 3)")
      ->type_name("N")
      ->check(CLI::Range(0, 256).description(""));
  app.footer(R"(Examples:
  kvmsbxd
  kvmsbxd --listen unix:/run/kvmsbx.sock --group kvmsbx --state-dir /var/lib/kvmsbx
  kvmsbxd --listen 0.0.0.0:7443 --tls certs/server --clients clients.yaml)");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error) == 0 ? 0 : 2);
  }
  return options;
}

}  // namespace kvmsbx

#pragma once

#include "kubenet/base/file.hpp"

namespace kubenet::kube {

// Where the API server is, how to recognise it, and who we are to it. Empty values are not used.
struct Credentials {
  std::string server;       // a URL without a trailing slash
  std::string server_name;  // expected in its certificate, in place of the URL's host
  std::string proxy;
  std::string authority;    // PEM; the system's authorities if empty
  std::string certificate;  // PEM
  std::string key;          // PEM
  std::string token;

  bool operator==(const Credentials&) const = default;
};

inline constexpr std::string_view service_account_folder = "/var/run/secrets/kubernetes.io/serviceaccount";

// Those of the current context, with the content of the files that it names. No error cites a secret.
Result<Credentials> read_kubeconfig(const Path& path);

// Those that the kubelet gives a pod.
Result<Credentials> read_service_account(const Path& folder = service_account_folder);

}  // namespace kubenet::kube

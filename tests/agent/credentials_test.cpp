#include "kubenet/kube/credentials.hpp"

#include "objects.hpp"
#include "support/harness.hpp"

#include <gmock/gmock.h>

namespace kubenet::lab {
namespace {

using kube::Credentials;
using testing::HasSubstr;

constexpr const char* plain_cluster = "{server: 'https://192.0.2.9:6443'}";
constexpr const char* pem_a = "-----BEGIN A-----\n";
constexpr const char* pem_b = "-----BEGIN B-----\n";

class Kubeconfig : public testing::Test {
 protected:
  Kubeconfig() {
    put_file(folder / "pki/a.pem", pem_a);
    put_file(folder / "pki/b.pem", pem_b);
    put_file(folder / "token", "from-file\r\n");
  }
  void TearDown() override { std::filesystem::remove_all(folder); }

  [[nodiscard]] Result<Credentials> read_text(const std::string& text) const {
    put_file(folder / "config", text);
    return kube::read_kubeconfig(folder / "config");
  }
  [[nodiscard]] Result<Credentials> read(std::string_view cluster, std::string_view user = "{}") const {
    return read_text(kubeconfig_text(cluster, user));
  }
  static std::string error_of(const Result<Credentials>& result) {
    return result ? "no error" : result.error().message;
  }

  Path folder = fmt::format("{}/kubenet-credentials-{}", testing::TempDir(), getpid());
};

TEST_F(Kubeconfig, ReadsFilesRelativeToItself) {
  const Credentials expected{.server = "https://api.example/prefix",
                             .server_name = "kubernetes",
                             .proxy = "socks5://192.0.2.8:1080",
                             .authority = pem_a,
                             .certificate = pem_b,
                             .key = pem_a,
                             .token = "from-file"};
  EXPECT_EQ(must(read("{server: 'https://api.example/prefix/', certificate-authority: pki/a.pem,"
                      " tls-server-name: kubernetes, proxy-url: 'socks5://192.0.2.8:1080'}",
                      fmt::format("{{client-certificate: ./pki/b.pem, client-key: {}/pki/a.pem,"
                                  " tokenFile: token, token: outranked}}",
                                  folder.native()))),
            expected);
}

TEST_F(Kubeconfig, InlineDataOutranksFiles) {
  const Credentials credentials =
      must(read("{server: '192.0.2.9:6443', certificate-authority: absent,"
                " certificate-authority-data: LS0tLS1CRUdJTiBBLS0tLS0K}",
                "{client-certificate-data: \"LS0tLS1CRUdJ\\n TiBCLS0tLS0K\", client-key-data: '',"
                " client-key: pki/a.pem, token: 12345}"));
  const Credentials expected{.server = "https://192.0.2.9:6443",
                             .authority = pem_a,
                             .certificate = pem_b,
                             .key = pem_a,
                             .token = "12345"};
  EXPECT_EQ(credentials, expected);
}

TEST_F(Kubeconfig, ASingleContextNeedsNoChoosing) {
  EXPECT_EQ(
      must(read_text("\xef\xbb\xbf"
                     R"({"contexts": [{"name": "x", "context": {"cluster": "c"}}], "current-context": "",
                               "clusters": [{"name": "c", "cluster": {"server": "http://[::1]:8001"}}]})")),
      Credentials{.server = "http://[::1]:8001"});
}

TEST_F(Kubeconfig, NamesWhatIsWrongWithTheCluster) {
  const std::map<std::string, std::string> cases{
      {"{}", "clusters[0].cluster.server: this key is required"},
      {"{server: 'http://192.0.2.9'}", "must be an https URL"},
      {"{server: 'ftp://localhost'}", "must be an https URL"},
      {"{server: 'https://a b'}", "does not fit a URL"},
      {"{server: a, insecure-skip-tls-verify: true}", "insecure-skip-tls-verify: true is not supported"},
      {"{server: a, certificate-authority: absent}", "absent: No such file"},
      {"{server: a, certificate-authority: token}", "holds no PEM text"},
      {"{server: a, certificate-authority-data: LS0tLS1CRUdJTiBé}", "must be PEM text in base64"},
      {"{server: a, certificate-authority-data: DATA+OMITTED}", "must be PEM text in base64"}};
  for (const auto& entry : cases) EXPECT_THAT(error_of(read(entry.first)), HasSubstr(entry.second));
}

TEST_F(Kubeconfig, NamesWhatIsWrongWithTheUserButNoSecret) {
  const std::map<std::string, std::string> cases{
      {"{exec: {command: aws}}", "users[0].user.exec: this is not supported"},
      {"{auth-provider: {name: oidc}}", "auth-provider: this is not supported"},
      {"{username: me, password: SECRET}", "username: this is not supported"},
      {"{token: SECRET, as: admin}", "impersonation"},
      {R"({token: "SECRET\r\nImpersonate-User: admin"})", "one line"},
      {"{tokenFile: absent}", "tokenFile: cannot open"},
      {"{client-certificate: pki/a.pem}", "go together"},
      {"{client-certificate: pki/a.pem, client-key-data: SECRET}", "client-key-data: this must be PEM"}};
  for (const auto& entry : cases) {
    EXPECT_THAT(error_of(read(plain_cluster, entry.first)),
                testing::AllOf(HasSubstr(entry.second), testing::Not(HasSubstr("SECRET"))));
  }
}

TEST_F(Kubeconfig, NamesWhatIsWrongWithTheFile) {
  const std::map<std::string, std::string> cases{
      {"", "it is empty"},
      {"just words", "must be a mapping"},
      {"a: [", "invalid YAML"},
      {"kind: Pod", "contexts: this key is required"},
      {"contexts: [{name: a}, {name: b}]", "current-context"},
      {"{contexts: [{name: a}], current-context: b}", "no context named \"b\""},
      {"contexts: [{name: a, context: {cluster: c}}]", "no cluster named \"c\""}};
  for (const auto& entry : cases) {
    EXPECT_THAT(error_of(read_text(entry.first)),
                testing::AllOf(HasSubstr(entry.second), HasSubstr("/config")));
  }
}

using ServiceAccount = Kubeconfig;

TEST_F(ServiceAccount, ComesFromTheEnvironmentAndTheMountedFiles) {
  unsetenv("KUBERNETES_SERVICE_HOST");
  EXPECT_THAT(error_of(kube::read_service_account(folder)), HasSubstr("give --kubeconfig"));

  setenv("KUBERNETES_SERVICE_HOST", "fd00:96::1", 1);
  setenv("KUBERNETES_SERVICE_PORT", "443", 1);
  EXPECT_THAT(error_of(kube::read_service_account(folder)), HasSubstr("ca.crt"));

  put_file(folder / "ca.crt", pem_a);
  const Credentials expected{.server = "https://[fd00:96::1]:443", .authority = pem_a, .token = "from-file"};
  EXPECT_EQ(must(kube::read_service_account(folder)), expected);
  unsetenv("KUBERNETES_SERVICE_HOST");
}

}  // namespace
}  // namespace kubenet::lab

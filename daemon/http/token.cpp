#include "daemon/http/token.hpp"

#include <openssl/crypto.h>
#include <openssl/rand.h>

#include <array>
#include <boost/algorithm/hex.hpp>
#include <boost/algorithm/string/predicate.hpp>
#include <fstream>

#include "daemon/http/private_file.hpp"

namespace tarry::http {

std::filesystem::path token_file(const std::filesystem::path& data_dir) { return data_dir / "api-token"; }

std::string read_token(const std::filesystem::path& data_dir) {
  const std::string path = token_file(data_dir);
  std::ifstream file(path);
  if (!file) throw std::system_error(errno, std::generic_category(), "cannot read the API token in " + path);
  std::string token;
  if (!(file >> token)) throw std::runtime_error(path + " holds no token: remove it and start tarry again");
  return token;
}

std::string ensure_token(const std::filesystem::path& data_dir) {
  namespace fs = std::filesystem;
  const fs::path path = token_file(data_dir);
  if (!fs::exists(path)) {
    std::array<unsigned char, 32> random{};
    if (RAND_bytes(random.data(), random.size()) != 1) throw std::runtime_error("no random bytes for the API token");
    std::string token;
    boost::algorithm::hex_lower(random, std::back_inserter(token));
    PrivateFile file(path);
    file.write(token + "\n");
    file.commit();
  }
  constexpr fs::perms kOthers = fs::perms::group_all | fs::perms::others_all;
  if ((fs::status(path).permissions() & kOthers) != fs::perms::none)
    fs::permissions(path, kOthers, fs::perm_options::remove);
  return read_token(data_dir);
}

bool bears_token(std::string_view authorization, std::string_view token) {
  constexpr std::string_view kScheme = "Bearer ";
  return authorization.size() == kScheme.size() + token.size() && boost::istarts_with(authorization, kScheme) &&
         CRYPTO_memcmp(authorization.data() + kScheme.size(), token.data(), token.size()) == 0;
}

}  // namespace tarry::http
